"""Outside formats: files to episodes, and back."""
