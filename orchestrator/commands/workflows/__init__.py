"""What `init` and `matrix` give a CI service."""
