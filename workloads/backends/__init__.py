"""How each family of machine compiles a model, and serves it."""
