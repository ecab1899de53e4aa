"""The solvers against closed forms and SciPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from greyscape.model import integration
from greyscape.model.integration import ERROR_ORDER, Control, adaptive_steps, fixed_steps, stepper

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def adaptive(method, rates, start, span, tolerance):
    start, span = jnp.array(start), jnp.array(span)
    step, control = partial(stepper(method), rates), Control(span, 0 * start)
    return np.asarray(
        adaptive_steps(step, ERROR_ORDER[method], list(start), 0.0, span, control, tolerance)[0]
    )


@pytest.mark.parametrize("method", ["rk4", "stiff"])
def test_fixed_steps_are_of_fourth_order(method):
    def error(steps):  # y' = -2ty² has the solution 1/(1 + t²)
        step = partial(stepper(method), lambda t, y, _: [-2 * t * y[0] ** 2])
        (y,) = fixed_steps(step, [jnp.array(1.0)], 0.0, jnp.array(2.0), steps)
        return abs(float(y) - 0.2)

    assert np.log2(error(64) / error(128)) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("method", ["adaptive", "stiff"])
def test_adaptive_steps_follow_an_oscillation(method):
    found = adaptive(method, lambda t, y, _: [y[1], -y[0]], [1e-9, 0.0], 20.0, 1e-8)
    assert found == pytest.approx(1e-9 * np.array([np.cos(20), -np.sin(20)]), rel=1e-5, abs=0)


def test_the_stiff_solver_follows_robertsons_reactions():
    def rates(t, y, _=None):
        slow, middle, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [middle - slow, slow - middle - fast, fast]

    expected = solve_ivp(rates, (0, 1000), [1, 0, 0], "Radau", rtol=1e-10, atol=1e-14).y[:, -1]
    assert adaptive("stiff", rates, [1.0, 0, 0], 1000.0, 1e-7) == pytest.approx(expected, rel=1e-4)


def test_a_blow_up_is_never_a_number():
    assert not np.isfinite(adaptive("adaptive", lambda t, y, _: [y[0] ** 2], [1.0], 2.0, 1e-6)).any()


@pytest.mark.quick
def test_the_stiff_solvers_inverse_pivots_and_calls_no_lapack():
    matrix = np.random.default_rng(0).normal(size=(6, 6)) * (1 - np.eye(6))
    with jax.enable_x64(True):
        assert np.asarray(integration._inverse(matrix)) == pytest.approx(np.linalg.inv(matrix), abs=1e-10)
        slopes = jax.jacfwd(integration._inverse)(matrix)
        assert np.asarray(slopes) == pytest.approx(np.asarray(jax.jacfwd(jnp.linalg.inv)(matrix)), abs=1e-8)
        step = jax.jit(lambda y: integration.rodas_step(lambda t, y, _: [-y[1], y[0] ** 2], 0.0, y, 0.1))
        assert "lapack" not in step.lower(jnp.ones(2)).as_text()
