"""What a run proved, as data and as files for people and CI systems."""
