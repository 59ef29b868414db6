"""Parsing and printing, one module a command. The only place that exits."""
