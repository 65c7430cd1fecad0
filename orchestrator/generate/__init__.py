"""Random programs, as plain source: `graphs` for the suite `generated`, and `families` for hunts.

Both the host and the worker import this package, so it needs only the standard library.
"""
