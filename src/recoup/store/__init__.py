"""The ledger and the raw files. Nothing else writes to them."""
