"""Bands hold about nine in ten new measurements, averaged over fits to fresh noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import greyscape as gs
from tests.store import kinds


def covered(fit, data, name, using):
    table = fit.predict(data, using).table
    inside = (table[f"{name}_low"] <= data[name]) & (data[name] <= table[f"{name}_high"])
    return inside[~table.warmup].to_numpy()


def measured(noise, seed, rows):
    rng = np.random.default_rng(seed)
    x, white = rng.uniform(0.2, 2, rows), rng.normal(size=rows)
    y = {
        "level": 2 * x + 0.1 * white,
        "log": 2 * x * np.exp(0.3 * white),
        "known": 2 * x + 0.1 * x**2 * white,
    }
    return pd.DataFrame({"x": x, "y": y[noise], "sd": 0.1 * x**2})


@pytest.mark.parametrize(
    ("noise", "keys"), [("level", {}), ("log", {"y": "log"}), ("known", {"y": {"sd": "sd"}})]
)
@pytest.mark.slow
def test_each_kind_of_noise(noise, keys):
    fits = [gs.fit(kinds.study("regression", data=measured(noise, s, 40), noise=keys)) for s in range(8)]
    new = measured(noise, 99, 2000)
    for using in ("theory", "hybrid"):
        inside = np.mean([covered(fit, new, "y", using) for fit in fits], axis=0)
        for half in (new.x < 1, new.x >= 1):
            assert 0.85 < inside[half].mean() < 0.95
    blind = fits[0].predict(new[["x"]], "theory").table
    assert ((blind.y_low < blind.y) & (blind.y < blind.y_high) & (blind.y_high < blind.y + 5)).all()


@pytest.mark.slow
def test_hidden_starts_estimated_from_noisy_rows():
    new = kinds.springs(99, runs=60)
    inside = [
        covered(gs.fit(kinds.study("ode", data=kinds.springs(s))), new, "x", "hybrid") for s in range(4)
    ]
    assert 0.85 < np.mean(inside) < 0.96


def test_an_unseen_group_may_be_like_any_that_was_seen():
    fit = gs.fit(kinds.study("ode"))
    new = kinds.springs(99, stiffness=[("new", 2.2), ("other", 3.8)])
    assert covered(fit, new, "x", "hybrid").mean() > 0.85


@pytest.mark.parametrize("rate", [0.7, 15])
def test_counts_have_whole_ends_that_hold_them(rate):
    def counts(seed, rows):
        rng = np.random.default_rng(seed)
        x = rng.uniform(1, 2, rows)
        return pd.DataFrame({"x": x, "y": rng.poisson(rate * x)})

    keys = {"parameters": {"a": (0.1, 30)}, "noise": {"y": "poisson"}, "fit": {"nets": False}}
    fit = gs.fit(kinds.study("regression", data=counts(0, 400), **keys))
    table = fit.predict({"x": np.linspace(1, 2, 11)}).table
    assert (table[["y_low", "y_high"]] % 1 == 0).all(axis=None)
    truth = stats.poisson(rate * table.x)
    held = truth.cdf(table.y_high) - truth.cdf(table.y_low - 1)
    assert ((held > 0.87) & (held < 0.995)).all()


@pytest.mark.parametrize(
    ("equations", "rates"),
    [
        ("dx/dt = k*x*(1 - x/20)", lambda t, s: s * (1 - s / 20)),
        ("dx/dt = y\ndy/dt = -k*x", lambda t, s: [s[1], -s[0]]),
        ("dx/dt = -k*x", lambda t, s: -s),
    ],
    ids=["growing", "oscillating", "decaying"],
)
@pytest.mark.slow
def test_starts_averaged_over_noisy_rows(equations, rates):
    def runs(seed, count):
        rng, times, names = np.random.default_rng(seed), np.linspace(0, 5, 30), "xy"[: equations.count("/dt")]
        paths = [kinds.solved(rates, rng.uniform(1, 2, len(names)), times) for _ in range(count)]
        values = np.concatenate(paths, axis=1)
        columns = dict(zip(names, values + rng.normal(0, 0.1, values.shape), strict=True))
        return pd.DataFrame({"run": np.repeat(np.arange(count), 30), "t": np.tile(times, count)} | columns)

    keys = {"parameters": {"k": (0.5, 2)}, "time": "t", "series": "run", "fit": {"nets": False}}
    fit = gs.fit(gs.Study(equations=equations, data=runs(0, 20), split={"validation": 0}, **keys))
    assert 0.85 < covered(fit, runs(1, 200), "x", "theory").mean() < 0.95


def test_noise_that_grows_keeps_its_size_on_rows_of_another_range():
    def rows(seed, low, high):
        rng = np.random.default_rng(seed)
        x = rng.uniform(low, high, 4000)
        return pd.DataFrame({"x": x, "y": rng.normal(2 * x, np.hypot(0.05, 0.2 * x))})

    fit = gs.fit(kinds.study("regression", data=rows(0, 0, 10), noise={"y": "combined"}, fit={"nets": False}))
    for new in (rows(1, 0, 1), rows(2, 9, 10)):
        assert 0.85 < covered(fit, new, "y", "theory").mean() < 0.95


def test_a_new_combination_of_familiar_values_is_marked_and_widens_the_band():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    z = x + rng.normal(0, 0.05, 300)
    data = {"x": x, "z": z, "y": 2 * x + 0.5 * x * z + rng.normal(0, 0.02, 300)}
    fit = gs.fit(gs.Study(equations="y = a*x + net(x, z)", parameters={"a": (0, 4)}, data=data))
    table = fit.predict({"x": [0.8, 0.8], "z": [0.8, -0.8]}, "hybrid").table
    truth = 1.6 + np.array([0.32, -0.32])
    assert table.outside.tolist() == [False, True]
    assert ((table.y_low < truth) & (truth < table.y_high)).all()
    assert (table.y_high - table.y_low)[0] < 0.1


def test_a_field_has_a_band_for_each_cell():
    new = kinds.rings(1, runs=30)
    arrays = gs.fit(kinds.study("field", data=kinds.rings(0, runs=10))).predict(new, "theory").arrays
    assert 0.8 < ((arrays["u_low"] < new["u"]) & (new["u"] < arrays["u_high"]))[:, 1:].mean() < 0.96
