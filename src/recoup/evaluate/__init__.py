"""Evidence about policies and data: regression suites, and proof of a slice or a gate."""
