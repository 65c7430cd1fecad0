"""See what a test reads, for the cache."""
