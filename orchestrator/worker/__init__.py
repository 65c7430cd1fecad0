"""All that runs inside a backend's environment: standard library, torch and the compiler only."""
