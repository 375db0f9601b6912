"""Studies: the questions that the commands answer, as Python functions."""
