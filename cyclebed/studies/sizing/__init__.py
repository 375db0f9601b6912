"""How `size` makes a scenario from a model and a load, and chooses what to try."""
