"""The programs that run in sandboxes. They are copied there, and import nothing of wheelyard."""
