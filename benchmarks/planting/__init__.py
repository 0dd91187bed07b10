"""Copies of real datasets, and the faults that the detection benchmark plants in them."""
