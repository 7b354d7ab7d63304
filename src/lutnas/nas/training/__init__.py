"""What all training shares: the loop, its settings and checkpoints, heads, and processes."""
