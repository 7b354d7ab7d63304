"""A MatchNAS step, data and optimiser included, against the same passes through plain networks."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from harness import print_table
from torch import fx, nn

from lutnas.images.reader import ImageReader
from lutnas.images.split import split
from lutnas.nas.runs.own_supernet import SupernetTrainer
from lutnas.nas.runs.run import SupernetRun
from lutnas.nas.training.processes import join_group
from lutnas.pipeline.train.own_supernet import settings_for
from lutnas.progress import ignore
from lutnas.runtimes.model import Model
from lutnas.runtimes.pytorch.module import to_module
from lutnas.spaces import Architecture, Domain, load_space

STEPS = 30


def plain_network(arch: Architecture) -> fx.GraphModule:
    """Ordinary modules with batch norm, channels last."""
    module = to_module(Model.untrained(graph := arch.graph(10)))
    for node in graph.nodes:
        if getattr(node.op, "norm", False):
            conv = getattr(module, name := node.name.replace(".", "_"))
            conv.bias = None
            setattr(module, name, nn.Sequential(conv, nn.BatchNorm2d(node.shape.channels)))
    return module.train().requires_grad_().to(memory_format=torch.channels_last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Fashion-MNIST")
    torch.set_num_threads(1)
    classes, settings = list("0123456789"), settings_for("laptop", {"warmup_steps": 0}, 250, 10_000)
    images = ImageReader(32, ignore).for_testing(parser.parse_args().folder, classes)
    data = split(images, 250, None, np.random.default_rng(0))
    run = SupernetRun(
        folder=Path(),
        domain=Domain(load_space("mbv3-compact"), 32, 10),
        classes=classes,
        recipe="matchnas",
        settings=settings,
        data_fingerprint="",
        request={},
        started_from=None,
    )
    with join_group() as processes:
        trainer = SupernetTrainer(run, data, processes)
    learner = trainer.learner()
    batch = torch.randn(settings.batch * (1 + settings.mu), 32, 32, 3).permute(0, 3, 1, 2)
    times = []
    for number in range(STEPS):
        networks = list(map(plain_network, trainer.subnets(number)[0]))
        began = time.perf_counter()
        learner.take_step(number)
        between = time.perf_counter()
        with torch.no_grad():
            networks[0](batch[settings.batch :])
        for network in networks:
            network(batch).sum().backward()
        times.append((between - began, time.perf_counter() - between))
    ours, plain = 1000 * np.sum(times[5:], axis=0) / (STEPS - 5)
    print_table([{"step ms": ours, "plain ms": plain, "ratio": ours / plain}])


if __name__ == "__main__":
    main()
