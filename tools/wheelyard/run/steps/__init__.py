"""The steps, as data. None of them knows the store, the report or a target: each has only its inputs."""
