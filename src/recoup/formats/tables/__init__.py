"""Plain tables with a row per sample: CSV, TSV and Parquet."""
