"""The graph that is reduced, whatever kind of case it came from."""
