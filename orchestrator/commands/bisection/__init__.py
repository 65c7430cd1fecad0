"""Find the release that brought a failure."""
