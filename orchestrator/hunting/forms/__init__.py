"""Tables of operator calls, in the notation of `operands.py`, which several families share."""
