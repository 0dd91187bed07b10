"""What the learning benchmarks share."""
