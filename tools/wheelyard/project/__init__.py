"""The user's project as a build sees it: its files, its git history, its package and its sdist."""
