"""A case's Python source as a thing to cut, for a bug that no graph shows."""
