"""One module a step. Each makes its key from its inputs, and works only if the store has no result."""
