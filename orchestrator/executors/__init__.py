"""Where tests run: this machine and its servers, or a cluster."""
