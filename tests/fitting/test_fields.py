"""Fields whose reaction is missing from the theory."""

from dataclasses import replace

import numpy as np
import pytest

import greyscape as gs
from benchmarks import problems
from benchmarks.trust.systems import SYSTEMS

FISHER = SYSTEMS["fisher_field"]


@pytest.mark.slow
def test_spatial_finds_the_diffusion_that_norm_misses():
    system = replace(FISHER, nets={"u": "net()"}, estimate_with="spatial")
    found = gs.analyse(gs.fit(system.study())).to_dict()["parameters"]["D"]
    theory = system.part(system.theory, system.states, {"D": 1.0})
    smallest = 0.2 + np.sum(theory * system.part(system.missing, system.states)) / np.sum(theory**2)
    assert (found["estimate"], found["verdict"]) == (pytest.approx(0.2, rel=0.02), "stable")
    assert found["by_regularizer"]["norm"]["estimate"] == pytest.approx(smallest, rel=0.02)


@pytest.mark.slow
def test_a_pointwise_net_leaves_the_diffusion_to_the_data():
    found = gs.analyse(gs.fit(FISHER.study())).to_dict()["parameters"]["D"]
    assert (found["estimate"], found["decided_by"]) == (pytest.approx(0.2, rel=0.02), "data")


def test_an_unstable_step_is_shortened():
    """One step between frames would be ten times past RK4's limit."""
    system = replace(FISHER, missing={}, truth={"D": 7.0}, ranges={"D": [1, 20]}, t=np.arange(6.0))
    data = system.data(noise=None)
    data["u"][0, 3, 5] = np.nan
    assert gs.fit_theory(system.study(data=data))["D"] == pytest.approx(7, rel=0.005)


@pytest.mark.slow
def test_a_forecast_starts_from_a_frame_with_dead_cells():
    study, _ = problems.study("rod", informed=True)
    assert gs.fit(study).core.validation["hybrid"]["T"] < 2 * 0.3


@pytest.mark.slow
def test_a_noisier_first_frame_is_not_taken_for_a_missing_term():
    from benchmarks.trust.systems import SYSTEMS
    from greyscape.analysis.missing import anything_missing
    from greyscape.api.numerics import computing

    with computing():
        fits = (gs.fit(SYSTEMS["heat_field"].study(seed, "uneven"), seed=seed) for seed in range(200, 210))
        assert min(anything_missing(fit.core).p_value for fit in fits) > 0.01
