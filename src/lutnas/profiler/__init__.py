"""What to measure, in which order and how often, and the worker that times it."""
