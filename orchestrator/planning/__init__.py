"""From a pipeline and a command line to the tests of a run."""
