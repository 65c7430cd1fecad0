"""Plan the tests of a pipeline, and take them through the gate."""
