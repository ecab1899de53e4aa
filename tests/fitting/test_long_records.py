"""One series of many rows, with no `[windows]`."""

import numpy as np
import pytest
from scipy import signal

import greyscape as gs
from greyscape.data.segments import Segments, cut


@pytest.mark.slow
def test_dense_rows_show_a_term_far_below_the_noise():
    t = np.linspace(0, 15, 60_000)
    x = np.exp(-0.002 * t) * np.cos(np.sqrt(2 - 0.002**2) * t) + np.random.default_rng(0).normal(
        0, 0.05, len(t)
    )
    study = gs.Study(
        equations="dx/dt = v\ndv/dt = -k*x", parameters={"k": (0.5, 8)}, data={"t": t, "x": x}, time="t"
    )
    found = gs.analyse(gs.fit(study)).to_dict()
    assert found["missing"]["detected"]
    assert found["parameters"]["k"]["estimate"] == pytest.approx(2, rel=2e-3)
    assert found["parameters"]["k"]["verdict"] in ("stable", "explained")


@pytest.mark.slow
def test_a_long_driven_record_is_fitted_side_by_side():
    rng, t = np.random.default_rng(1), 0.1 * np.arange(20_000)
    u = rng.normal(size=len(t))
    x = signal.lsim(([3.0], [1, 0.7]), u, t, interp=False)[1] + rng.normal(0, 0.05, len(t))
    keys = {"equations": "dx/dt = g*u - k*x", "parameters": {"g": (0.1, 20), "k": (0.05, 5)}, "hold": ["u"]}
    found = gs.analyse(
        gs.fit(gs.Study(**keys, data={"t": t, "u": u, "x": x}, time="t", fit={"nets": False}))
    ).to_dict()
    assert [own["estimate"] for own in found["parameters"].values()] == pytest.approx([3, 0.7], rel=3e-3)
    assert any("as segments of about 1,0" in warning for warning in found["warnings"])


@pytest.mark.quick
@pytest.mark.parametrize("stride", [1, 3, 7])
def test_cutting_thinned_segments_keeps_their_used_rows(stride):
    used = np.random.default_rng(stride).random(300) < 0.8
    whole = Segments(np.array([0, 131]), np.array([131, 300]), np.ones(2, bool), used, stride)
    expected = [row for row in [*range(0, 131, stride), *range(131, 300, stride)] if used[row]]
    parts = cut(whole, 5)
    assert [row for row in parts.rows()[0] if used[row]] == expected
    assert parts.counts().sum() == len(expected) and parts.counts().min() >= 5
