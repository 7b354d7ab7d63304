"""Single operators of any model: how each is described, and the probes that time them."""
