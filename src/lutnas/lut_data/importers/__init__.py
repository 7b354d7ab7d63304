"""Latencies in other people's formats."""
