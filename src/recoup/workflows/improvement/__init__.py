"""Continual improvement: collect with retries, learn, check, promote."""
