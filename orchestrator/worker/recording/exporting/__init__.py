"""The files that a program exports. Each becomes a case with get_artifact(), for the gate."""
