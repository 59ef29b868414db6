"""Where commands run: in containers, or in folders on the host."""
