"""One loop for all methods. `run.train` is the entry point."""
