"""The part of each step that runs in its sandbox. A program reads `job.json` and fills `out/`."""
