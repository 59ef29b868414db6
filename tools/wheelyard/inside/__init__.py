"""Standalone programs that run inside build and test environments; none imports wheelyard."""
