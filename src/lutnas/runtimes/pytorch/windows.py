"""Windows in PyTorch's terms, since its layers pad only alike on both sides. It needs no torch."""

from lutnas.graph import Node, Shape, ops

LOWEST = -1e30  # to pad a map whose maximum is taken


def explicit_pads(node: Node) -> list[int]:
    """Return what `pad` must add before a layer with "same" padding, or nothing."""
    if not isinstance(node.op, ops.Windowed) or node.op.padding != "same":
        return []
    top, left, bottom, right = node.op.pads(node.source)
    return [left, right, top, bottom] if bottom or right else []


def mean_window(
    pool: ops.AveragePool, source: Shape
) -> tuple[list[int], list[int], list[int], bool, bool]:
    """Return the arguments of `avg_pool2d`. Its ceiling mode gives the odd row at the end."""
    top, left, bottom, right = pool.pads(source)
    return [*pool.kernel], [pool.stride] * 2, [top, left], (top, left) != (bottom, right), False
