"""recoup's own recordings: one MCAP file for each attempt."""
