"""The main job: the pipeline, its steps, and the executor that runs them in sandboxes."""
