"""For each compiler: its `BUGS`, and how to `run` one."""
