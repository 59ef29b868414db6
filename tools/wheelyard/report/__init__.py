"""Renders a report as a page, JUnit, coverage, a job summary and closing lines. It judges nothing."""
