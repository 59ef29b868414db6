"""The test runner: a supervisor, and the pytest plugin that reports to it. Needs only pytest."""
