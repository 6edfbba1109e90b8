"""Training steps of the thesis's DOS network, as one would write them in plain PyTorch."""

import itertools

import torch
from torch import nn
from torch.nn import functional

from sibcl_tf.physics.cells import EPS_RANGE


def network(kernel_size, units):
    """Table A.1's encoder, and dense layers with these `units` on top."""
    blocks = []
    for inputs, outputs, pooling in ((1, 64, 2), (64, 256, 4), (256, 256, 4)):
        blocks += [
            nn.Conv2d(inputs, outputs, kernel_size, padding=kernel_size // 2),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(pooling),
        ]
    dense = [nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024)]
    for inputs, outputs in itertools.pairwise([1024, *units]):
        dense += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*blocks, nn.Flatten(), *dense[:-1])


def views(cells):
    """Shifts, turns and scales each cell, each with probability 0.5, in batched operations."""
    count, size = cells.shape[:2]
    applied = torch.rand(3, count) < 0.5
    axes = (torch.arange(size) + torch.randint(size, (2, count, 1)) * applied[0, :, None]) % size
    swap, *flips = (torch.rand(3, count) < 0.5) & applied[1]
    rows, columns = (
        torch.where(f[:, None], a.flip(1), a) for f, a in zip(flips, axes, strict=True)
    )
    cells = cells[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]
    cells = torch.where(swap[:, None, None], cells.mT, cells)
    low, high = (EPS_RANGE[0] / cells.amin((1, 2))).log(), (EPS_RANGE[1] / cells.amax((1, 2))).log()
    return cells * (torch.lerp(low, high, torch.rand(count)) * applied[2]).exp()[:, None, None]


def contrastive_step(cells, config, autocast):
    """Returns a function that trains on `cells` once."""
    model, cells = network(config.kernel_size, [1024, 256]), torch.as_tensor(cells)
    optimizer = torch.optim.Adam(model.parameters(), config.contrastive_rate)
    partners = torch.arange(2 * len(cells)).roll(len(cells))

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            embeddings = model(views(torch.cat([cells, cells]))[:, None])
        z = functional.normalize(embeddings.float())
        similarity = (z @ z.T / config.temperature).fill_diagonal_(-torch.inf)
        optimizer.zero_grad()
        functional.cross_entropy(similarity, partners).backward()
        optimizer.step()

    return step


def surrogate_step(cells, config):
    model, cells = network(config.kernel_size, [1024, 1024, 512, 400]), torch.as_tensor(cells)
    optimizer = torch.optim.Adam(model.parameters(), config.surrogate_rate)
    labels = torch.rand(len(cells), 400)

    def step():
        optimizer.zero_grad()
        (model(views(cells)[:, None]) - labels).abs().log1p().mean().backward()
        optimizer.step()

    return step
