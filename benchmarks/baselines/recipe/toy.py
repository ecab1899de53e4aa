"""y = a·sin(x + c) + network. The landscape is 100 × 100, on the test inputs."""

import torch
from torch import nn

from benchmarks.baselines.recipe import procedure

RANGES = torch.tensor([[0, 2], [-torch.pi, torch.pi]])


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = procedure.perceptron(4, 16, 16, 1)

    def forward(self, rows, theta):
        x, y = rows.split(1, dim=1)
        a, c = theta.split(1, dim=1)
        theory = a * torch.sin(x + c)
        correction = self.network(torch.cat([x, theta, theory], 1))
        return (theory + correction - y).square().mean(), procedure.Terms(theory, correction)


def penalty(terms, theta):
    return 0.01 * (terms.corr() + terms.normdif() + theta[:, 1].square().mean())


def run(folder, clock):
    rows, test = (procedure.read(folder / file, ["x", "y"], -1) for file in ("data.csv", "test.csv"))
    model = Model()
    procedure.train(model, RANGES, penalty, rows[:40], epochs=2000, batch=10, rates=(1e-2, 1e-4), clock=clock)
    theta = procedure.lowest(model, procedure.grid(RANGES, 100), [test], clock)
    return {"estimate": theta.tolist(), "mse": procedure.evaluate(model, test, theta)[0].item()}
