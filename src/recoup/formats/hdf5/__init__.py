"""HDF5: safe access for every reader of it, and the reader of a lab's own layout."""
