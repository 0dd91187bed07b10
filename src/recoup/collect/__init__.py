"""Collection: campaigns, preflight, the recorder and live health."""
