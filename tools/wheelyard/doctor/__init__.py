"""Whether this machine can build and test each variant, and what to do if not."""
