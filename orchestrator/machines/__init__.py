"""Where tests run: this machine's warm servers, or a cluster of such machines."""
