"""Where commands run: in sandboxes, which are containers or folders on the host."""
