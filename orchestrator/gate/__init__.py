"""A test's way from its first run to its result. `life.py` tells all of it."""
