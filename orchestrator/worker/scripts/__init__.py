"""Write repro.py, and pack what it needs."""
