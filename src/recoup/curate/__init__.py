"""Ingest, labelling, review, diagnosis, releases and retention."""
