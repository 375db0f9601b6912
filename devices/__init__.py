"""Hardware models, their catalog, and the mapping of graphs onto them."""
