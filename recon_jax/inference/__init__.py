"""Loads a run, reconstructs shapes and writes them."""
