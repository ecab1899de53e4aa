"""One hybrid fit of the damped pendulum, as it is usually written by hand with Diffrax and Optax.

A 2 × 32 tanh network and w2 are trained together by Adam: 500 steps on each series' first quarter,
then 1500 on all of it. Run it on the example's folder; it prints JSON.
"""

import json
import sys
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pandas as pd


class Hybrid(eqx.Module):
    w2: jax.Array
    network: eqx.nn.MLP

    def rate(self, t, state, args):
        x, v = state
        return jnp.stack([v, -self.w2 * jnp.sin(x) + self.network(state)])

    def __call__(self, t, start):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(self.rate),
            diffrax.Tsit5(),
            t[0],
            t[-1],
            t[1] - t[0],
            start,
            saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-6),
        ).ys


def error(model, t, series):
    return jnp.mean((jax.vmap(model, (None, 0))(t, series[:, 0]) - series)[:, 1:] ** 2)


def read(path):
    table = pd.read_csv(path)
    t = jnp.asarray(table.t.unique())
    return t, jnp.asarray(table[["x", "v"]].to_numpy()).reshape(-1, len(t), 2)


def run(folder):
    t, series = read(folder / "data.csv")
    model = Hybrid(jnp.array(1.25, float), eqx.nn.MLP(2, "scalar", 32, 2, jnp.tanh, key=jax.random.key(0)))
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, 2000))
    state = optimiser.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model, state, t, series):
        updates, state = optimiser.update(eqx.filter_grad(error)(model, t, series), state)
        return eqx.apply_updates(model, updates), state

    for steps, length in [(500, len(t) // 4), (1500, len(t))]:
        part = t[:length], series[:, :length]
        for _ in range(steps):
            model, state = step(model, state, *part)
    mse = eqx.filter_jit(error)(model, *read(folder / "test.csv"))
    return {"estimate": [float(model.w2)], "mse": float(mse)}


if __name__ == "__main__":
    print(json.dumps(run(Path(sys.argv[1]))))
