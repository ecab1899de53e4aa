"""Auto-encoding of 11-day windows. The landscape is six pairwise 20 × 20 slices, of one test window."""

from itertools import combinations

import torch
from torch import nn

from benchmarks.baselines.recipe import procedure

RANGES = torch.tensor([[0, 1.5], [0, 3], [0, 1.5], [0, 3]])  # alpha, beta, gamma, delta
FREQUENCIES = torch.pi / 10 * torch.arange(1, 5)


def encoder(outputs):
    return nn.Sequential(nn.Flatten(), procedure.perceptron(22, 128, 128, 128, outputs))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.latent = encoder(16)
        self.network = procedure.perceptron(2 + 4 + 2 + 16 + 8, 128, 128, 128, 2)

    def forward(self, windows, theta):
        latent = self.latent(windows)
        alpha, beta, gamma, delta = theta.T

        def parts(t, state):
            state = state.clamp(0, 20)
            x, y = state.T
            theory = torch.stack([x * (alpha - beta * y), y * (delta * x - gamma)], 1)
            phases = torch.cat([torch.sin(FREQUENCIES * t), torch.cos(FREQUENCIES * t)])
            seen = [state, theta, theory, latent, phases.expand(len(state), -1)]
            return theory, self.network(torch.cat(seen, 1))

        path, terms = procedure.integrate(parts, windows[:, 0], 1.0, 10)
        return (path.clamp(0, 20) - windows[:, 1:]).square().mean(), terms


def penalty(terms, _):
    return 0.001 * terms.norm()


def slices(through):
    for pair in map(list, combinations(range(len(through)), 2)):
        points = through.repeat(20 * 20, 1)
        points[:, pair] = procedure.grid(RANGES[pair], 20)
        yield points


def run(folder, clock):
    windows, test = (procedure.read(folder / file, ["x", "y"], -1, 11) for file in ("data.csv", "test.csv"))
    shared = {"samples": windows[:-81], "batch": 100, "clock": clock}
    model, reader = Model(), encoder(4)
    procedure.train(model, RANGES, penalty, epochs=1000, rates=(1e-3, 1e-3), **shared)
    model.requires_grad_(False)

    def read_theta(chosen):
        return RANGES[:, 1] * reader(chosen).sigmoid()

    def norm(chosen):
        return model(chosen, read_theta(chosen))[1].norm()

    procedure.descend(reader.parameters(), norm, epochs=50, rates=(1e-4, 1e-4), name="encoder", **shared)
    theta = read_theta(test).detach()
    procedure.lowest(model, torch.cat(list(slices(theta[0]))), [test[:1]], clock)
    return {"estimate": theta.mean(0).tolist(), "mse": procedure.evaluate(model, test, theta)[0].item()}
