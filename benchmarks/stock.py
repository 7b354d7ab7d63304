"""What a user makes alone: a stock timm network, fine-tuned and exported with none of our training.

    python benchmarks/stock.py FOLDER MODEL SIDE SEED OUT.onnx

A linear head is fitted first. Then come 200 steps of AdamW at 1e-4 on the labels, with batch norm's
own statistics.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from lutnas.images import views
from lutnas.images.layouts import read_catalogue
from lutnas.images.reader import ImageReader
from lutnas.progress import ignore

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from real_timm import import_timm

BATCH = 24
STEPS = 200
RATE = 1e-4


def linear_head(features, labels):
    fitted = LogisticRegression(max_iter=1000).fit(features.numpy(), labels)
    weight, bias = torch.tensor(fitted.coef_), torch.tensor(fitted.intercept_)
    if len(bias) == 1:  # for two classes it has one row
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    head = torch.nn.Linear(features.shape[1], len(bias))
    head.load_state_dict({"weight": weight, "bias": bias})
    return head


def main(folder, model, side, seed, out):
    side, rng, labelled = int(side), np.random.default_rng(int(seed)), Path(folder, "labelled.zip")
    images, _ = ImageReader(192, ignore).for_training(labelled, read_catalogue(labelled, "train"))
    targets = functional.one_hot(torch.as_tensor(images.labels)).float()
    net = import_timm().create_model(model, pretrained=True, num_classes=0).eval()
    net = net.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def outputs(images):
        return torch.cat([net(views.plain(b.pixels(), side=side)) for b in images.batches(32)])

    net = torch.nn.Sequential(net, linear_head(outputs(images), images.labels)).eval()
    optimiser = torch.optim.AdamW(net.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=STEPS)
    for _ in range(STEPS):
        rows = rng.choice(len(images), BATCH, replace=False)
        crops = views.to_tensor(views.cropped(images[rows].pixels(), rng, side, 0.62))
        logits = net(views.normalised(views.weak(crops, rng, flip=True, shift=0)))
        optimiser.zero_grad()
        functional.cross_entropy(logits, targets[rows]).backward()
        optimiser.step()
        schedule.step()
    net = net.to(memory_format=torch.contiguous_format)
    torch.onnx.export(
        net, (torch.zeros(1, 3, side, side),), out, external_data=False, verbose=False
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
