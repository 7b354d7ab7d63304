"""Plumbing that knows nothing of networks or devices."""
