"""`wheelyard pytest` and `wheelyard merge`, and the bats that test suites are given."""
