"""Oopsie-Data episodes, read and written without importing its tools."""
