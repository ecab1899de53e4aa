"""No result depends on a unit, the origin of time or the order of the rows."""

import numpy as np
import pytest

import greyscape as gs
from benchmarks.trust.systems import SYSTEMS


def numbers(study, units):
    found = gs.analyse(gs.fit(study)).to_dict()["parameters"]
    values = [
        np.r_[p["estimate"], p["interval"], p["allowed"]] / units.get(key, 1) for key, p in found.items()
    ]
    return np.array(values), [p["verdict"] for p in found.values()]


def check(plain, changed, units):
    (expected, verdicts), (found, others) = numbers(plain, {}), numbers(changed, units)
    assert found == pytest.approx(expected, rel=1e-3)
    assert others == verdicts


@pytest.mark.quick
def test_a_regression():
    system = SYSTEMS["cubic"]
    data = system.data().sample(frac=1, random_state=0).eval("x = 1e-9*x").eval("y = 1e6*y")
    check(system.study(), system.study(data=data, parameters={"a": [0.5e15, 4e15]}), {"a": 1e15})


@pytest.mark.slow
def test_an_ode():
    system = SYSTEMS["lotka_volterra"]
    data = system.data().eval("x = 1e6*x").eval("y = 1e-4*y").eval("t = 1.7e9 + 3600*t")
    data = data.sample(frac=1, random_state=0).sort_values("series")
    units = {"alpha": 1 / 3600, "gamma": 1 / 3600, "beta": 1e4 / 3600, "delta": 1e-6 / 3600}
    ranges = {key: [end * units[key] for end in ends] for key, ends in system.ranges.items()}
    check(system.study(), system.study(data=data, parameters=ranges), units)
