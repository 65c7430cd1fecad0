"""Make a pipeline's known failures agree with a run."""
