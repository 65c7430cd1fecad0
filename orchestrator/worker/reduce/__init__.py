"""The search for the smallest program that shows a failure."""
