"""What a run records, how it is read back, and the one verdict that follows from it."""
