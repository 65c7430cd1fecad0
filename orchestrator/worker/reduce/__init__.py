"""Shrink a failure to the few operators that cause it. Knows nothing of compilers or injections."""
