"""What core.c and the simulator agree on. The C is compiled with all of these defined."""

DOORBELL = 23_713
"""A system call that Linux does not have. Its arguments are a kind, a function and a frame."""
HELLO, CALL, RETURN, TICK, SPARE, COURIER = range(6)
DONE, CALL_FIRST = range(2)
"""Its answers."""

EPOCH_S, UPTIME_S = 1_700_000_000, 1000
"""What the clocks show when a run begins."""
CLOCK_READ_NS, MOST_OWED_NS = 25, 10_000
