"""Unmodified C programs in simulated time. docs/c-programs.md says how it works."""
