"""One set of weights that every architecture of a space shares."""
