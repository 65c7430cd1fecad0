"""Sources: suites that ship with regress, each a list of items and a case text for every item."""
