"""Turns sources of shapes and pictures into sharded TFDS datasets. Never imports JAX."""
