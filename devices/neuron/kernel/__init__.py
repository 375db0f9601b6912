"""Tile kernels that users write: from a Python function to a program for one core."""
