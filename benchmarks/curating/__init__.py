"""The collections and runs of the curation benchmark."""
