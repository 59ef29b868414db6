"""The rules of the `contents` claim that compare a wheel with its project, or search the wheel's files."""
