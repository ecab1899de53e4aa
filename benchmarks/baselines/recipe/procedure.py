"""The steps that the four experiments share.

A model is a module whose call `model(samples, theta)` returns the mean squared error and the `Terms`.
"""

from itertools import pairwise
from typing import NamedTuple

import pandas as pd
import torch
from torch import nn
from torchdiffeq import odeint


class Terms(NamedTuple):
    """f_T and f_D at every point, with the outputs along axis 1."""

    theory: torch.Tensor
    correction: torch.Tensor

    def norm(self):
        return self.correction.square().sum(1).mean()

    def corr(self):
        return (self.theory * self.correction).sum(1).mean().abs()

    def normdif(self):
        return (self.theory.square().sum(1).mean() - self.norm()).abs()


def perceptron(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.LeakyReLU())]
    return nn.Sequential(*layers[:-1])


def integrate(parts, start, step, steps):
    """RK4 with one step a sample. `parts(t, state)` gives f_T and f_D, which are kept at every stage."""
    visited = []

    def rate(t, state):
        theory, correction = parts(t, state)
        visited.append((theory, correction))
        return theory + correction

    path = odeint(rate, start, step * torch.arange(steps + 1.0), method="rk4")
    return path[1:].transpose(0, 1), Terms(*map(torch.cat, zip(*visited, strict=True)))


def descend(weights, loss, samples, epochs, batch, rates, clock, name="step"):
    """AdamW with an exponentially decaying rate and clipped gradients, on shuffled batches."""
    weights = list(weights)
    optimiser = torch.optim.AdamW(weights, rates[0], weight_decay=0.01)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, (rates[1] / rates[0]) ** (1 / epochs))
    per_epoch = -(-len(samples) // batch)
    for step in clock.passes(name, epochs * per_epoch):
        if step % per_epoch == 0:
            batches = iter(torch.randperm(len(samples)).split(batch))
        optimiser.zero_grad()
        loss(samples[next(batches)]).backward()
        nn.utils.clip_grad_value_(weights, 1)
        nn.utils.clip_grad_norm_(weights, 10)
        optimiser.step()
        if (step + 1) % per_epoch == 0:
            decay.step()


def train(model, ranges, penalty, samples, **schedule):
    """Fit the weights alone, with a fresh θ drawn from its range for each sample."""
    low, high = ranges.T

    def loss(chosen):
        theta = low + (high - low) * torch.rand(len(chosen), len(low))
        error, terms = model(chosen, theta)
        return error + penalty(terms, theta)

    descend(model.parameters(), loss, samples, **schedule)
    model.eval()


def grid(ranges, size):
    return torch.cartesian_prod(*(torch.linspace(*ends, size) for ends in ranges)).reshape(-1, len(ranges))


@torch.no_grad()
def evaluate(model, samples, theta):
    return model(samples, theta.expand(len(samples), -1))


def lowest(model, points, batches, clock):
    """Evaluate `norm` and `corr` at each θ in `points`, and return the θ at which `norm` is lowest."""
    values = torch.zeros(len(points), len(batches), 2)
    for index in clock.passes("landscape", len(points) * len(batches)):
        point, batch = divmod(index, len(batches))
        _, terms = evaluate(model, batches[batch], points[point])
        values[point, batch] = torch.stack([terms.norm(), terms.corr()])
    return points[values[..., 0].mean(1).argmin()]


def read(path, columns, *shape):
    """The named columns of a CSV file, as float32 of shape (*shape, columns)."""
    return torch.tensor(pd.read_csv(path)[columns].to_numpy("float32")).reshape(*shape, len(columns))
