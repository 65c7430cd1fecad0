"""Build environments, and learn what is in them."""
