"""Stale-issue triage. `decide.py` is the policy, a pure function; `sweep.py` carries it out on GitHub."""
