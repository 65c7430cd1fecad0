"""Modules that a bundle may carry, so each needs torch or its compiler and nothing of regress."""
