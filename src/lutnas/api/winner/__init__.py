"""From latency budgets to a winner's folder: time it, write it, test it and record it."""
