"""Find a project's models and work out a case for each, from their source alone."""
