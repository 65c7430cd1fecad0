"""What surrounds a run in CI: starting a project, shards, and comparing runs."""
