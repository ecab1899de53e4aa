"""The search against the values that made the data, and its doubt against data that deserve it."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import greyscape as gs
from greyscape.api.admission import admit
from greyscape.fitting.context import Context
from greyscape.fitting.locators import locators

CASES = Path(__file__).parent / "cases"
PEAK = "y = c + A*exp(-((x - m)/s)^2/2)"


def noisy(values, sd, seed=1):
    return values + np.random.default_rng(seed).normal(0, sd, np.shape(values))


def bell(x, place, width):
    return np.exp(-(((x - place) / width) ** 2) / 2)


def study(equations, data, **parameters):
    time = {"time": "t"} if "t" in data else {}
    return gs.Study(equations=equations, data=data, parameters=parameters, fit={"nets": False}, **time)


def results(own):
    return gs.analyse(gs.fit(own)).to_dict()


@pytest.mark.parametrize("seed", range(3))
def test_a_frequency_is_found_on_every_seed(seed):
    assert gs.fit_theory(CASES / "frequency.toml", seed)["w"] == pytest.approx(75.3, abs=0.01)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_narrow_peak_is_found_on_every_seed(seed):
    found = gs.fit_theory(CASES / "narrow_peak.toml", seed)
    assert (found["mu"], found["s"]) == pytest.approx((6563.2, 0.8), abs=0.05)


def test_a_guess_at_a_side_lobe_is_only_one_more_start():
    guessed = gs.Study.read(CASES / "frequency.toml", {"parameters.w": {"range": [1, 100], "guess": 74.5}})
    assert gs.fit_theory(guessed)["w"] == pytest.approx(75.3, abs=0.01)


@pytest.mark.slow
def test_a_forcing_frequency_and_its_phase():
    t = np.linspace(0, 20, 300)
    y = solve_ivp(lambda t, y: 6 * np.sin(17.3 * t + 1) - 0.4 * y, (0, 20), [2], t_eval=t, rtol=1e-8).y[0]
    ranges = {"k": [0.01, 5], "F": [0.1, 20], "w": [1, 40], "p": [0, 6.3]}
    found = gs.fit_theory(study("dy/dt = F*sin(w*t + p) - k*y", {"t": t, "y": noisy(y, 0.05)}, **ranges))
    assert (found["w"], found["p"]) == pytest.approx((17.3, 1), abs=0.05)


@pytest.mark.slow
def test_two_peaks_of_different_shapes_each_take_their_own_place():
    x = np.linspace(0, 300, 900)
    y = noisy(2 * bell(x, 212, 0.7) + 1 / (1 + ((x - 77) / 1.5) ** 2), 0.05)
    ranges = dict.fromkeys("ABsg", (0.1, 50)) | dict.fromkeys("mn", (0, 300))
    equation = "y = A*exp(-((x - m)/s)^2/2) + B/(1 + ((x - n)/g)^2)"
    found = gs.fit_theory(study(equation, {"x": x, "y": y}, **{k: list(v) for k, v in ranges.items()}))
    assert (found["m"], found["n"]) == pytest.approx((212, 77), abs=0.2)


def test_a_step_is_placed_between_the_right_rows():
    x = np.arange(1000.0)
    data = {"x": x, "y": noisy(1.0 + (x > 613.5), 0.05)}
    assert 613 <= gs.fit_theory(study("y = a + b*(x > m)", data, a=[0, 5], b=[-5, 5], m=[0, 999]))["m"] < 614


@pytest.mark.slow
def test_a_peak_that_a_sample_of_large_data_would_miss():
    x = np.arange(30_000.0)
    data = {"x": x, "y": noisy(1 + bell(x, 21_345.3, 0.8), 0.05)}
    found = gs.fit_theory(study(PEAK, data, c=[0, 5], A=[0.1, 9], m=[0, 30_000], s=[0.3, 500]))
    assert found["m"] == pytest.approx(21_345.3, abs=0.2)


@pytest.mark.slow
def test_a_pulse_in_the_held_out_rows():
    t = np.linspace(0, 30, 200)
    y = solve_ivp(lambda t, y: 3 * bell(t, 27.4, 0.2) - 0.5 * y, (0, 30), [1], t_eval=t, max_step=0.05).y[0]
    equation, data = "dy/dt = F*exp(-((t - m)/0.2)^2/2) - k*y", {"t": t, "y": noisy(y, 0.03)}
    found = results(study(equation, data, k=[0.01, 5], F=[0.1, 20], m=[0, 30]))
    assert found["parameters"]["m"]["estimate"] == pytest.approx(27.4, abs=0.05)
    assert found["checks"]["search"]


@pytest.mark.parametrize(("height", "sure"), [(0, False), (1, True)])
@pytest.mark.slow
def test_the_search_doubts_a_peak_that_is_only_noise(height, sure):
    x = np.arange(500.0)
    data = {"x": x, "y": noisy(1 + height * bell(x, 321, 1.5), 0.1)}
    found = results(study(PEAK, data, c=[0, 5], A=[0.01, 9], m=[0, 500], s=[0.5, 50]))
    assert found["checks"]["search"] is sure
    assert (found["parameters"]["m"]["verdict"] == "unreliable") is not sure


@pytest.mark.slow
def test_the_search_doubts_an_optimum_that_it_cannot_reach_twice():
    """Six waves inside a Python function, where no scan sees them."""
    x, keys = np.linspace(0, 10, 200), "abcdef"

    def theory(point, theta):
        import jax.numpy as jnp

        return {"y": sum(jnp.sin(theta[key] * point["x"]) for key in keys)}

    y = noisy(np.sin(np.outer(x, [3, 11, 19, 28, 41, 52])).sum(axis=1), 0.1)
    ranges = {key: [1, 60] for key in keys}
    maze = gs.Study(
        theory=theory, outputs="y", inputs="x", data={"x": x, "y": y}, parameters=ranges, fit={"nets": False}
    )
    assert not results(maze)["checks"]["search"]


@pytest.mark.parametrize("equation", ["y = a*b*exp(-x)", "y = a + b/(1 + x)^4", "y = a/(1 + exp(b - x))"])
def test_flat_directions_and_gross_misfits_raise_no_doubt(equation):
    x = np.linspace(0, 6, 40)
    data = {"x": x, "y": noisy(2 + np.sin(3 * x), 0.05)}
    assert results(study(equation, data, a=[0.1, 10], b=[0.1, 10]))["checks"]["search"]


@pytest.mark.parametrize(
    ("equation", "scanned"),
    [
        ("y = a*x/(b + x)", ""),
        ("y = a*(1 - exp(-b*x))", ""),
        ("y = a*x - b", ""),
        ("y = a*cos(6.28*x/b)", "b"),
        ("z = log(x/b)\ny = exp(-a*z^2)", "b"),
        ("y = (x > a)*(x < b)", "ab"),
    ],
)
def test_only_what_locates_something_is_scanned(equation, scanned):
    x = np.linspace(1, 6, 20)
    own = study(equation, {"x": x, "y": noisy(x, 0.1)}, a=[0.1, 10], b=[0.1, 10])
    system, data, _ = admit(own)
    found = locators(Context.of(own.spec, system, data))
    assert "".join(sorted(system.parameters[locator.parameter].name for locator in found)) == scanned


@pytest.mark.slow
def test_windows_with_optima_of_their_own_give_one_answer_on_every_seed(reference_study):
    first, second = (gs.fit_theory(reference_study("chemostat"), seed) for seed in (2, 3))
    assert first == pytest.approx(second, rel=2e-3)
