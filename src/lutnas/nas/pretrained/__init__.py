"""Other people's trained networks, read from their weight files."""
