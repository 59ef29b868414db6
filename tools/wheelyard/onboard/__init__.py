"""`wheelyard init`: from what a project already says about itself to its settings."""
