"""Check robot recordings, keep every attempt, and put the failures to use."""

__version__ = "0.1.0"
