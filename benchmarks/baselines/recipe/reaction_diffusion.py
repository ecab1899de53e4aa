"""Fifteen frames from the first. The landscape is 20 × 20, on the test series in batches of 20."""

import numpy as np
import torch
from torch import nn

from benchmarks.baselines.recipe import procedure

RANGES = torch.tensor([[0.001, 0.002], [0.001, 0.01]])
STENCIL = torch.tensor([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]]).expand(2, 1, 3, 3) / (2 / 31) ** 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = [
            layer
            for channels in (2, 16)
            for layer in (nn.Conv2d(channels, 16, 3, padding=1), nn.BatchNorm2d(16), nn.LeakyReLU())
        ]
        self.convolutions = nn.Sequential(*hidden, nn.Conv2d(16, 2, 3, padding=1))
        self.diffusion = procedure.perceptron(2, 128, 128, 2)
        # An untrained layer's output of about 0.1 would be a diffusion far too fast for RK4's step.
        nn.init.zeros_(self.diffusion[-1].weight)
        nn.init.zeros_(self.diffusion[-1].bias)

    def forward(self, series, theta):
        extra = torch.maximum(self.diffusion(theta), -theta / 2)[..., None, None]

        def parts(_, fields):
            padded = nn.functional.pad(fields, (1, 1, 1, 1), "replicate")
            laplacian = nn.functional.conv2d(padded, STENCIL, groups=2)
            return theta[..., None, None] * laplacian, self.convolutions(fields) + extra * laplacian

        path, terms = procedure.integrate(parts, series[:, 0], 0.1, 15)
        return (path - series[:, 1:]).square().mean(), terms


def read_fields(path):
    with np.load(path) as arrays:
        return torch.from_numpy(np.stack([arrays["u"], arrays["v"]], 2))


def penalty(terms, _):
    return 1e-6 * torch.log(terms.norm() * terms.corr())


def run(folder, clock):
    series, test = read_fields(folder / "data.npz")[:400], read_fields(folder / "test.npz").split(20)
    model = Model()
    procedure.train(model, RANGES, penalty, series, epochs=1000, batch=20, rates=(1e-3, 1e-5), clock=clock)
    theta = procedure.lowest(model, procedure.grid(RANGES, 20), test, clock)
    errors = [procedure.evaluate(model, test[index], theta)[0] for index in clock.passes("test", len(test))]
    return {"estimate": theta.tolist(), "mse": torch.stack(errors).mean().item()}
