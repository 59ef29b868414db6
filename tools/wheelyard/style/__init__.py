"""Formatters, linters and whole-repository checks. `job.py` is the place to start reading."""
