"""Record the compile health of whatever this process compiles with torch.compile."""
