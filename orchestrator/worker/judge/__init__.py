"""Decide whether a compiled run did what the reference did. Knows nothing of any compiler."""
