"""Timing on a phone or a board: our agent, the makers' runners, and their files."""
