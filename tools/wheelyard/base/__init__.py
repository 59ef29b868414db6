"""What every other package stands on: errors, files, formats, text, git, processes, locks and logs."""
