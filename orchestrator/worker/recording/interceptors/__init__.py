"""One module for each way to compile. `startup/sitecustomize.py` says when each is loaded."""
