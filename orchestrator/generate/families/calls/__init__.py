"""Tables of operator calls that several families share, in the notation of `builder.py`."""
