"""The trust benchmark's own instruments, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.trust import oracle, rates
from benchmarks.trust.simulator import AR1, NOISES
from benchmarks.trust.systems import SYSTEMS, inputs
from greyscape.data.load import load

pytestmark = pytest.mark.quick

DENSE_CUBIC = replace(SYSTEMS["cubic"], design=inputs(-1, 1, 20_000))


def test_a_line_mimics_three_fifths_of_a_cube():
    # On ±1, x³ = 3x/5 + 2·P₃(x)/5, and both x³ and the Legendre polynomial P₃ have a mean square of 1/7.
    assert oracle.norm_minimum(DENSE_CUBIC)["a"] == pytest.approx(2 + 0.5 * 3 / 5, rel=1e-3)
    assert oracle.blind_spot_ratio(DENSE_CUBIC) == pytest.approx(5 / 2, rel=1e-3)


def test_the_ideal_interval_is_that_of_least_squares():
    ball = replace(SYSTEMS["ball_vanishing"], missing={})
    basis = np.column_stack([ball.t**2 / 2, ball.t, np.ones_like(ball.t)])
    stderr = 0.02 * np.sqrt(np.linalg.inv(basis.T @ basis)[0, 0] / 6)
    assert oracle.ideal_half_widths(ball, "independent")["g"] == pytest.approx(1.645 * stderr, rel=0.07)


@pytest.mark.parametrize("kind", NOISES)
def test_noise_has_its_size_and_its_correlation(kind):
    (noise,) = DENSE_CUBIC.noise(kind, np.random.default_rng(0))
    assert noise.std() == pytest.approx(0.1, rel=0.03)
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(AR1 * (kind == "ar1"), abs=0.03)
    assert (noise[:2000].std() > 2 * noise[9000:11000].std()) == (kind == "uneven")


def test_a_term_is_recognised_however_it_is_written():
    formulas = ["-0.021*abs(v)*v", "-0.02*sign(v)*v^2", "0.02*v*abs(v)", "0.02*v^2", "-0.3*v"]
    found = [oracle.is_missing_term(SYSTEMS["ball_vanishing"], "v", formula) for formula in formulas]
    assert found == [True, True, False, False, False]


@pytest.mark.parametrize("name", SYSTEMS)
def test_each_system_makes_a_study_of_all_its_measurements(name):
    system = SYSTEMS[name]
    _, dataset = load(system.study())
    assert dataset.measured.size == system.measured(system.solution).size


def test_wrong_verdicts_are_counted_and_the_blind_spot_is_kept_apart():
    def record(estimate, verdict, blind=False):
        found = {"truth": 2.0, "tolerance": 0.2, "ideal": 0.01, "classical": None, "verdict": verdict}
        found |= {"estimate": estimate, "interval": None, "allowed": [estimate - 0.15, estimate + 0.15]}
        found["theory_only"] = {"estimate": estimate, "stderr": 0.01}
        about = {"system": "cubic", "noise": "ar1", "half": "design", "ratio": 2.5, "seconds": 1.0}
        return {**about, "blind": blind, "detected": True, "parameters": {"a": found}}

    runs = [(2.1, "stable"), (2.3, "stable"), (2.3, "depends_on_missing"), (2.3, "too_little_data")]
    tables = rates.summarise([*(record(*run) for run in runs), record(2.45, "stable", blind=True)])
    assert [row["all"] for row in tables["The design half"][:2]] == ["25.0% of 4", "25.0% of 4"]
    assert tables["The blind spot"][0]["all"] == "100.0% of 1"
