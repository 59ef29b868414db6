"""`python -m wheelyard`."""

from wheelyard.cli.main import console_main

console_main()
