"""Plain weights as trainable ones: the batch norm that was folded into them, put back."""

import torch
from torch import Tensor

from lutnas.graph.ops import Conv
from lutnas.nas.supernet.network import NORM_EPSILON
from lutnas.runtimes.model import Model
from lutnas.runtimes.pytorch.module import layer_outputs

USUAL_WEIGHT = 0.035  # its root mean square, in a donor whose learning rate needs no factor


@torch.no_grad()
def unfolded(model: Model, images: Tensor | None = None) -> dict[str, Tensor]:
    """Return a frozen supernet's weights that compute what the model does.

    With `images`, the statistics are theirs, so that the weights also hold where each batch is
    normalised by its own. Every filter gets one size, so that Adam turns them all alike.
    """
    statistics = {}
    if images is not None:
        for node, value in layer_outputs(model, images):
            if value.ndim == 4:
                statistics[node.name] = torch.var_mean(value, (0, 2, 3), correction=0)
    weights: dict[str, Tensor] = {}
    for node in model.graph.nodes:
        if not node.weight_shape:
            continue
        weight, bias = map(torch.tensor, model.weights[node.name])
        own = {"weight": weight, "bias": bias}
        if isinstance(node.op, Conv) and node.op.norm:
            sizes = weight.square().mean((1, 2, 3)).sqrt().clamp(min=1e-8) / USUAL_WEIGHT
            variance, mean = statistics.get(node.name, (sizes.square(), bias))
            variance = variance / sizes.square()
            own = {
                "weight": weight / sizes.view(-1, 1, 1, 1),
                "mean": (mean - bias) / sizes,
                "variance": variance,
                "scale": sizes * (variance + NORM_EPSILON).sqrt(),
                "bias": mean.clone(),
            }
        weights |= {f"{node.name}.{role}": tensor for role, tensor in own.items()}
    return weights
