"""PyTorch Mobile: the lite interpreter with XNNPACK."""
