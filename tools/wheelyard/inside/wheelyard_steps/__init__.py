"""The steps as they run in a toolchain or test image. Each reads `job.json` in its working folder."""
