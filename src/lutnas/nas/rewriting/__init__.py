"""Weights for a rewritten donor: repaired by least squares, priced by damage, and tuned."""
