"""The messages that the harness and the programs in a sandbox exchange. Both sides import these."""

ANSWER_FILE = "answer.json"  # a step program leaves its result there, and the agent sends it back
# Set for a process whose use of a GPU counts. It names the file to create if the process opened one.
OPENED_VARIABLE = "_WHEELYARD_OPENED"
