"""From what a run recorded to its numbers: latency, utilization, cost and their intervals."""
