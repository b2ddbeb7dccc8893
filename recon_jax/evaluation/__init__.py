"""Scores a run, and shows the result as a table and a picture."""
