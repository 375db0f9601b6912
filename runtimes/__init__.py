"""The vendors' APIs, one module each, under their C names."""
