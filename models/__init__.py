"""Networks as operator graphs: the graph itself, file readers and built-in networks."""
