"""The resident process of a sandbox. `engines/sandbox.py` starts it, and sends it requests."""
