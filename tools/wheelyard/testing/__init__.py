"""The test runner as the host sees it: jobs, their results, and the proof that shards are whole."""
