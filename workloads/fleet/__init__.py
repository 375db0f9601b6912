"""Groups of machines, and what changes them during a run: the autoscaler and faults."""
