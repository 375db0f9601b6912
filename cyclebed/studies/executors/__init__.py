"""Running many scenarios at once, here or on a cluster, and keeping what each gave."""
