"""The executor, its steps, and the store that keeps their results."""
