"""Timing on a phone: with our own agent, or with the makers' runners."""
