"""Switches in time and in states, against closed forms and SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad, solve_ivp

import greyscape as gs
from greyscape.api.admission import admit
from greyscape.fitting.context import Context
from greyscape.fitting.objective import Objective
from greyscape.fitting.solution import Solution
from greyscape.model.predictors import Guess, Simulation
from greyscape.model.simulation import simulate_lane
from greyscape.model.structure import theory_alone
from greyscape.model.switches import switches_in

TIMES = np.arange(5.0)
SOLVERS = [("rk4", 5), ("adaptive", 4), ("stiff", 4)]
RAMP = np.array([0.0, 1, 0, 4, 0])


class Simulated:
    """`y` at `TIMES`, and its derivative by the parameter `p`, whose range has a length of 1."""

    def __init__(self, equations, p, solver=SOLVERS[0], **initial):
        study = gs.Study(
            equations=equations,
            parameters={"p": {"range": (p - 0.5, p + 0.5), "scale": "linear"}},
            data=pd.DataFrame({"t": TIMES, "y": TIMES, "u": RAMP}),
            time="t",
            initial={"y": 0} | initial,
            **({"linear": ["u"]} if "(u " in equations else {"hold": ["u"]} if "(u," in equations else {}),
        )
        context = Context.of(study.spec, *admit(study)[:2])
        self.model, segments = theory_alone(context.system), context.segments(context.used)
        self.objective = Objective.of(context, self.model, segments, Simulation(*solver, context.step))
        self.solution = Solution(np.array([0.5]), context.scale)

    def values(self):
        return self.objective.means(self.solution)

    def slopes(self):
        _, lanes, entries = self.objective._chunks[0]
        starts = np.zeros((*entries.shape[:2], len(self.model.initial)))
        guess = Guess(self.solution.scaled[entries], starts, None, np.zeros(0), None)
        return self.objective.predictor.differentiate(self.model, lanes, guess)[1].mean[0, :, 0, 0]


# A forcing that lies between the steps, and its integral over the first 4 units of time, at p = 0.3.
FORCINGS = {
    "1000*(p < mod(t, 1) < p + 0.001)": 4,
    "1e6*(t > 1 + p)*(t <= 1 + p + 1e-6)": 1,
    "100*(floor(t - p) - ceil(t - p - 0.01) + 1)": 4,
    "50*(sign(t - p) - sign(t - p - 0.01))": 1,
    "where(abs(t - 2 - p) < 0.005, 100, 0)": 1,
    "where(t > 3 + p, sqrt(t - 3 - p)^4, 0)": 0.7**3 / 3,
    "1e4*max(0, 0.01 - abs(t - p))": 1,
    "1e4*max(0, min(t - p, p + 0.02 - t))": 1,
    "100*(sigmoid((t - p)/1e-4) - sigmoid((t - p - 0.01)/1e-4))": 1,
    "50*(tanh(1e4*(t - p)) - tanh(1e4*(t - p - 0.01)))": 1,
    "100/(1 + exp((p - t)/1e-3)) - 100/(1 + exp((p + 0.01 - t)/1e-3))": 1,
    "1e4*exp(-((t - 2 - p)/1e-4)^2)": np.sqrt(np.pi),
    "1e3/cosh((t - 2 - p)/5e-3)^2": 10,
    "sin(2*pi*t - p) > 0.9999": 4 * np.arccos(0.9999) / np.pi,
    "exp(1e4*(cos(2*pi*(t - p)) - 1))": 4
    * quad(lambda t: np.exp(1e4 * (np.cos(2 * np.pi * t) - 1)), -0.02, 0.02)[0],
    "(u > 3 + 3*p)": 0.05,
    "p + cos(2*pi*64*t)": 1.2,
}


@pytest.mark.parametrize("forcing", FORCINGS)
def test_no_feature_in_time_is_stepped_over(forcing):
    found = Simulated(f"feed = {forcing}\ndy/dt = feed", 0.3).values()
    assert found[-1] == pytest.approx(FORCINGS[forcing], rel=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow
def test_a_period_has_a_derivative(solver):
    """Each pulse adds 1 - exp(-width), which then decays."""
    run, width = Simulated("dy/dt = (mod(t, p) < 0.01) - y", 0.73, solver), 0.01
    count = np.arange(6)
    ended = count * 0.73 + width
    left = (1 - np.exp(-width)) * np.exp(ended - TIMES[:, None]) * (ended < TIMES[:, None])
    assert run.values() == pytest.approx(left.sum(1), rel=1e-6)
    assert run.slopes() == pytest.approx(left @ count, rel=1e-5)


@pytest.mark.parametrize("solver", SOLVERS[:2])
@pytest.mark.parametrize("p", [0.6, 1.0])
@pytest.mark.parametrize("feed", ["delay(u, p)", "(1 + p < t < 2 + p) + 4*(3 + p < t < 4 + p)"])
@pytest.mark.slow
def test_a_shift_has_a_derivative_between_rows_and_on_one(feed, p, solver):
    run = Simulated(f"dy/dt = {feed} - y", p, solver)
    since, steps = TIMES[:, None] - TIMES[1:] - p, np.diff(RAMP)
    assert run.values() == pytest.approx((1 - np.exp(-np.maximum(since, 0))) @ steps, abs=1e-7)
    assert run.slopes() == pytest.approx(-(np.exp(-since) * (since >= 0)) @ steps, abs=1e-6)


def test_training_differentiates_a_switch_in_reverse():
    run = Simulated("dy/dt = 100*(p < t < 2*p - 1.29) - y", 1.3)
    tape = jax.tree.map(lambda array: array[0], run.objective.layout.tape(np.arange(1)))

    def last(scaled):
        setting, given = run.objective.context.setting, np.zeros((len(TIMES), 1))
        return simulate_lane(run.model, "rk4", setting, None, 8, tape, scaled + given, given).predicted[-1, 0]

    with jax.enable_x64(True):
        value, slope = jax.jit(jax.value_and_grad(last))(0.5)
    on, off = 100 * np.exp(1.3 - 4), 100 * np.exp(1.31 - 4)
    assert [float(value), float(slope)] == pytest.approx([off - on, 2 * off - on], rel=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow
def test_dry_friction_reverses_and_then_sticks(solver):
    """Each half swing, of length π/2, is about a centre ±p/4. After two, the spring is too weak."""
    run = Simulated("dy/dt = v\ndv/dt = -4*y - p*sign(v)", 0.9, solver, y=1, v=0)

    def exact(p):
        centre = p / 4
        first, second = (
            centre + (1 - centre) * np.cos(2 * TIMES),
            -centre + (1 - 3 * centre) * np.cos(2 * TIMES),
        )
        return np.select([np.pi / 2 > TIMES, np.pi > TIMES], [first, second], 1 - 4 * centre)

    assert run.values() == pytest.approx(exact(0.9), abs=1e-6)
    assert run.slopes() == pytest.approx(exact(1.9) - exact(0.9), abs=1e-5)


def test_a_body_at_rest_breaks_away():
    run = Simulated("dy/dt = t - p*sign(y)", 1.3)
    late = np.maximum(TIMES - 1.3, 0)
    assert run.values() == pytest.approx(late**2 / 2, abs=2e-4)
    assert run.slopes() == pytest.approx(-late, abs=0.02)


def test_two_coupled_bodies_stick_together():
    run = Simulated("dy/dt = 0.5 - 2*sign(y) - p*sign(y - z)\ndz/dt = 0.6 + p*sign(y - z)", 1.2, y=1, z=1)
    # They move as one, with the mean of their rates, until the friction of the first holds both.
    assert run.values() == pytest.approx(np.maximum(1 - 0.45 * TIMES, 0), abs=1e-4)


def test_a_narrow_band_of_a_state_is_not_stepped_over():
    run = Simulated("dx/dt = 1\ndy/dt = 1000*(p < x < p + 0.001)", 1.3, ("rk4", 0), x=0)
    assert run.values() == pytest.approx([0, 0, 1, 1, 1], abs=1e-6)


def test_a_threshold_is_crossed_at_fourth_order():
    def crossed(t, y):
        return y[0] - 1.2

    crossed.terminal, options = True, {"rtol": 1e-11, "atol": 1e-12}
    ((when,),) = solve_ivp(lambda t, y: 2 - y**2 / 4, (0, 4), [0], events=crossed, **options).t_events
    expected = solve_ivp(lambda t, y: 1 - y**2 / 4, (when, 4), [1.2], t_eval=TIMES[1:], **options).y[0]
    found = Simulated("dy/dt = 2 - y^2/4 - (y > p)", 1.2, ("rk4", 4)).values()
    assert found[1:] == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_a_branch_need_not_exist_beyond_its_threshold():
    found = Simulated("dy/dt = where(y > 0, -p*sqrt(y), 0)", 0.8, y=1).values()
    assert found == pytest.approx(np.maximum(1 - 0.4 * TIMES, 0) ** 2, abs=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize(
    "rate", ["exp(-p*t) - y", "sin(p*t)^2 - y*abs(y)", "t/(p + t) - sqrt(max(y, 0))", "exp(p/(u + 1))"]
)
def test_a_smooth_model_pays_for_no_switch(rate):
    switches = switches_in(Simulated(f"dy/dt = {rate}", 1.0).model)
    assert not switches.in_time
    assert not switches.in_states
