"""Failure-aware retry: find the actions that went wrong, and try differently."""
