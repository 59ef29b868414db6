"""The programs that do the work of the steps. The agent runs each in a fork of itself."""
