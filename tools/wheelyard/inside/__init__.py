"""The programs that run inside a sandbox, where wheelyard is not installed.

`agent` is the sandbox's resident process, `step_programs` do the work of the steps, and `test_runner`
supervises pytest. `messages` has all that they exchange with the harness. They import no other package.
"""
