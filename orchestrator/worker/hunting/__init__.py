"""What a hunt asks of a worker, beyond a verdict."""
