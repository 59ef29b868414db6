"""Toolchains as data: definitions, locks, and fetching what they name."""
