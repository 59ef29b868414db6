"""The Docker engine. No other package imports the Docker SDK."""
