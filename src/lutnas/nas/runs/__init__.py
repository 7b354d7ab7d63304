"""A run: its folder, the supernet or the donors that it trains, and what it has trained."""
