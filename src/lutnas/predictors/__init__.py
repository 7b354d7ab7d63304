"""Tables into latencies and intervals. Nothing here measures."""
