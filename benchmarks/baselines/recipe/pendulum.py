"""Ten-step forecasts of the controlled pendulum. The landscape has 400 values, on the test windows."""

import torch
from torch import nn

from benchmarks.baselines.recipe import procedure

RANGES = torch.tensor([[8.0, 12.0]])


def observe(state):
    phi, omega = state.unbind(-1)
    return torch.stack([phi.cos(), phi.sin(), omega], -1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = procedure.perceptron(6, 128, 128, 128, 2)

    def forward(self, windows, g):
        def parts(_, state):
            seen = observe(state)
            theory = torch.cat([seen[:, 2:], 1.5 * g * seen[:, 1:2]], 1)
            return theory, self.network(torch.cat([seen, g, theory], 1))

        c, s, omega = windows[:, 0].T
        path, terms = procedure.integrate(parts, torch.stack([torch.atan2(s, c), omega], 1), 0.05, 10)
        return (observe(path) - windows[:, 1:]).square().mean(), terms


def read_windows(path):
    episodes = procedure.read(path, ["c", "s", "omega"], -1, 100)
    return episodes.unfold(1, 11, 1).transpose(2, 3).flatten(0, 1)


def penalty(terms, _):
    return 0.01 * terms.corr()


def run(folder, clock):
    windows, test = read_windows(folder / "data.csv")[:3600], read_windows(folder / "test.csv")
    model = Model()
    procedure.train(model, RANGES, penalty, windows, epochs=500, batch=50, rates=(1e-3, 1e-5), clock=clock)
    theta = procedure.lowest(model, procedure.grid(RANGES, 400), [test], clock)
    return {"estimate": theta.tolist(), "mse": procedure.evaluate(model, test, theta)[0].item()}
