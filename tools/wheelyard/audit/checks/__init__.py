"""The rules of the audit, one subject a module."""
