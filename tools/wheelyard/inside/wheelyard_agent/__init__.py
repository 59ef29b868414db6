"""The far end of a sandbox on another machine. `engines/far.py` sends it there, and speaks to it."""
