"""A package, so that benchmarks/capture.py cannot shadow its helpers."""
