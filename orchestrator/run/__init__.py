"""From a pipeline to results: the plan, environments, workers, the cache and outcomes."""
