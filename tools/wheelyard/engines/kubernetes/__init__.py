"""The Kubernetes engine: each step is a Job, whose pod runs the agent."""
