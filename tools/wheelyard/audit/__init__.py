"""What is inside a wheel, read from its binaries with no GPU, toolkit or engine."""
