"""Accuracy against the float model: its limits, and where a loss comes from."""
