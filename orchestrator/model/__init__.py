"""The plain, typed data that host and worker share. Standard library only."""
