"""What a compiled model costs: its figures in every test, and its times in a race."""
