"""One run of the gate: what happens to each test, and when."""
