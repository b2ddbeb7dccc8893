"""Layers, image encoders and their published weights."""
