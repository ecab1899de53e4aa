"""The reaction that does not fit, and the search's starts."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs


def chain(saturation):
    """A turns into B, C and then D. B is hidden, and the second step may saturate."""
    rng, t, runs = np.random.default_rng(0), np.linspace(0, 10, 25), []

    def rates(_, y):
        flows = np.array([1.0, 0.6 / (1 + saturation * y[1]), 0.3]) * y[:3]
        return -np.diff(np.r_[0, flows, 0])

    for dose in (1.0, 4.0):
        a, _, c, d = rng.normal(solve_ivp(rates, (0, 10), [dose, 0, 0, 0], t_eval=t, rtol=1e-8).y, 0.01)
        runs.append(pd.DataFrame({"t": t, "dose": dose, "A": a, "C": c, "D": d}))
    return gs.Study(
        equations="dA/dt = -r1\ndB/dt = r1 - r2\ndC/dt = r2 - r3\ndD/dt = r3\n"
        "r1 = k1*A\nr2 = k2*B\nr3 = k3*C",
        parameters=dict.fromkeys(("k1", "k2", "k3"), (0.01, 10)),
        initial={"A": "dose", "B": 0, "C": 0, "D": 0},
        data=runs,
        time="t",
        analysis={"reactions": ["r1", "r2", "r3"]},
    )


@pytest.mark.slow
def test_the_saturating_reaction_is_named_and_mass_is_conserved(tmp_path):
    result = gs.run(chain(0.5), tmp_path)
    said = "r2 is the one that does not fit"
    assert said in " ".join(str(result).split()) and "waterfall" in result.figures
    assert "is the one that does not fit" in (tmp_path / "report.html").read_text("utf-8")
    assert result.parameters.estimate.tolist() == pytest.approx([1, 0.6, 0.3], rel=0.08)
    table = gs.load(tmp_path).predict(using="hybrid").table
    assert table[list("ABCD")].sum(axis=1).tolist() == pytest.approx([1] * 25 + [4] * 25, abs=0.01)


@pytest.mark.slow
def test_no_reaction_of_a_complete_theory_is_named():
    result = gs.analyse(gs.fit(chain(0.0)))
    assert not result.to_dict()["missing"]["detected"] and "Of the reactions" not in str(result)


@pytest.mark.slow
def test_the_starts_run_on_dask():
    distributed = pytest.importorskip("distributed")
    study = chain(0.0).replace({"fit.nets": False, "fit.starts": 20})
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        result = gs.analyse(gs.fit(study, scheduler=cluster.scheduler_address))
        assert cluster.scheduler.n_tasks
    search = result.to_dict()["search"]
    assert 1 < search["reached_best"] <= search["starts"] == len(search["waterfall"])
    assert result.parameters.estimate.tolist() == pytest.approx([1, 0.6, 0.3], rel=0.02)
