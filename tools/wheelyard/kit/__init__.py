"""Kits: one file that tests a wheel on a machine that has only Python."""
