"""Timings beside peers. Run each as `python -m benchmarks.NAME` on a quiet machine."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need the GPU too
