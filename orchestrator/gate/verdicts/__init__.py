"""What a report means: outcomes, known failures and baselines."""
