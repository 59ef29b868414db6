"""Pure: settings become targets, and targets become steps."""
