"""The typed settings, their layers, and where each value came from."""
