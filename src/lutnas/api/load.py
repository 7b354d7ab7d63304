"""A winner as a PyTorch module."""

from pathlib import Path

from torch import nn

from lutnas.options import StrPath
from lutnas.runtimes.pytorch.module import to_module
from lutnas.winner.folder import WinnerFolder


def load(winner: StrPath) -> nn.Module:
    """Return the winner as a PyTorch module, which gives the fp32 file's logits.

    It takes NCHW images, prepared as `result.json` says.
    It can be trained. Batch norm is folded into its convolutions, so keep the learning rate low.
    """
    network = WinnerFolder.read(Path(winner)).network
    return to_module(network.whole_model).requires_grad_()
