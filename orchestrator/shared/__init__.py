"""What host and worker both import. Standard library only."""
