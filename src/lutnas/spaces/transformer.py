"""The operations of a vision transformer's three kinds of block."""

from lutnas.graph import GraphBuilder, Shape, ops

HEAD_CHANNELS = 64  # of each attention head, in ViTs of every size
_NORM = ops.Norm("layer", epsilon=1e-6)


def add_patches(graph: GraphBuilder, channels: int, side: int) -> None:
    """Turn an image into a token for each square patch, and a class token."""
    window = ops.Conv(channels, norm=False, kernel=(side, side), stride=side, padding="valid")
    graph.add("conv", window)
    graph.add("embed", ops.Embed())


def add_encoder(graph: GraphBuilder, mid_channels: int) -> None:
    """Add one layer: self-attention and then a perceptron, each with a shortcut."""
    source = graph.last
    channels = graph.shapes[source].channels
    graph.add("attention_norm", _NORM)
    attended = graph.add("attention_add", ops.Binary("add"), _add_attention(graph), source)
    graph.add("norm", _NORM)
    graph.add("expand", ops.Linear(mid_channels))
    graph.add("gelu", ops.Unary("gelu"))
    projected = graph.add("project", ops.Linear(channels))
    graph.add("add", ops.Binary("add"), projected, attended)


def add_readout(graph: GraphBuilder) -> None:
    """Turn the tokens into one row of features: the class token, beside the mean of all."""
    _, tokens, channels = graph.shapes[graph.last].dims
    normed = graph.add("norm", _NORM)
    class_token = graph.add("class_token", ops.Slice(axis=1, start=tokens - 1, length=1), normed)
    mean = graph.add("mean", ops.Reduce("mean", axis=1), normed)
    graph.add("both", ops.Concat(axis=2), class_token, mean)
    graph.add("flat", ops.Reshape(Shape((1, 2 * channels))))


def _add_attention(graph: GraphBuilder) -> str:
    """Add multi-head attention. The query's weights must hold the usual scaling of its scores."""
    source = graph.last
    shape = graph.shapes[source]
    _, tokens, channels = shape.dims
    by_head = Shape((1, tokens, channels // HEAD_CHANNELS, HEAD_CHANNELS))

    def heads(role: str, order: tuple[int, ...]) -> str:
        graph.add(role, ops.Linear(channels), source)
        graph.add(f"{role}_split", ops.Reshape(by_head))
        return graph.add(f"{role}_heads", ops.Transpose(order))

    query = heads("query", (0, 2, 1, 3))
    key = heads("key", (0, 2, 3, 1))
    value = heads("value", (0, 2, 1, 3))
    graph.add("scores", ops.MatMul(), query, key)
    shares = graph.add("shares", ops.Softmax(axis=3))
    graph.add("mixed", ops.MatMul(), shares, value)
    graph.add("mixed_tokens", ops.Transpose((0, 2, 1, 3)))
    graph.add("joined", ops.Reshape(shape))
    return graph.add("output", ops.Linear(channels))
