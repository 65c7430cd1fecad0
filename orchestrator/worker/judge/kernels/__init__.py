"""Hold a kernel to its reference on inputs that are varied from one example."""
