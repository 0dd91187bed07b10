"""One module per schema version. A released one is never edited."""
