"""regress: a regression gate for PyTorch models and the compilers that run them."""

__version__ = "0.2.0"
