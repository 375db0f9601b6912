"""cyclebed: a simulated accelerator testbed."""
