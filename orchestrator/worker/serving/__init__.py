"""The warm server, its lanes, and their answers to the host."""
