"""Views of the results. None of them decides what is red."""
