"""A graph as a .mlmodel file, through Apple's converter.

Its neural network format is one file, where an ML program is a folder, and iOS 13 loads it.
"""

import io
import logging
import warnings
from contextlib import redirect_stderr
from typing import Any

import torch

from lutnas.runtimes.model import Card, Model
from lutnas.runtimes.pytorch.module import to_module

# On Linux, importing it warns of each part that only a Mac has.
logging.getLogger("coremltools").setLevel(logging.ERROR)

import coremltools  # noqa: E402


def write(model: Model) -> bytes:
    card = model.card
    source = coremltools.TensorType("input", model.input_shape)
    # Tracing is deprecated, but it is what Apple supports. The converter draws bars of its own.
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        converted = coremltools.convert(
            _traced(model),
            inputs=[_image(card, model.input_shape) if card else source],
            outputs=[coremltools.TensorType("logits")],
            classifier_config=coremltools.ClassifierConfig(card.labels, "label") if card else None,
            convert_to="neuralnetwork",
            skip_model_load=True,
        )
    converted.short_description = card.description if card else model.warning
    converted.version = card.version if card else ""
    return bytes(converted.get_spec().SerializeToString())


def _traced(model: Model) -> Any:
    return torch.jit.trace(to_module(model).eval(), torch.zeros(model.input_shape))  # type: ignore[no-untyped-call]


def _image(card: Card, shape: tuple[int, ...]) -> Any:
    """Return an input that normalises pixels. A card has one deviation for all channels."""
    bias = [-mean / card.std[0] for mean in card.mean]
    return coremltools.ImageType("input", shape, scale=1 / (255 * card.std[0]), bias=bias)
