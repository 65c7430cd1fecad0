"""Size, memory and speed: what the keys ask for, measuring it, and holding it to a baseline."""
