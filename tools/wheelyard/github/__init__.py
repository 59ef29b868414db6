"""GitHub's REST API, and the commands and files through which a job talks to Actions."""
