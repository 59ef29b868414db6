"""The GitHub workflows: their templates, their job matrix, and what a job does on its runner."""
