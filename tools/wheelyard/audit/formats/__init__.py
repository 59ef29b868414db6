"""Bounded readers for the binary formats that wheels hold."""
