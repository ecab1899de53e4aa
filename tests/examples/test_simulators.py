"""Each simulator against a closed form, a conservation law or another solver."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.ndimage import laplace

from greyscape.examples import fields, simulated

pytestmark = pytest.mark.quick


def test_toy_is_a_shifted_sine_with_the_stated_noise():
    table = simulated.toy(rows=5000)["data.csv"]
    assert np.std(table.y - np.sqrt(2) * np.sin(table.x + np.pi / 4)) == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("damping", [0.0, 0.2])
def test_the_pendulum_loses_the_energy_that_the_damping_takes(damping):
    table = simulated.damped_pendulum(noise=0.0, damping=damping)["data.csv"]
    for _, swing in table.groupby("swing"):
        energy = (swing.v**2 / 2 - (2 * np.pi / 6) ** 2 * np.cos(swing.x)).to_numpy()
        taken = damping * np.trapezoid(swing.v**2, swing.t)
        assert energy[0] - energy[-1] == pytest.approx(taken, rel=0.02, abs=1e-7)


@pytest.mark.parametrize(("periodic", "mode"), [(False, "nearest"), (True, "wrap")])
def test_reaction_diffusion_matches_an_adaptive_solver(periodic, mode):
    data = fields.reaction_diffusion(series=2, test_series=0, size=12, periodic=periodic)["data.npz"]
    frames = np.stack([data["u"][1], data["v"][1]], 1).reshape(16, -1)

    def rate(_, flat):
        u, v = flat.reshape(2, 12, 12)
        du, dv = (laplace(field, mode=mode) * (31 / 2) ** 2 for field in (u, v))
        return np.ravel([0.0015 * du + u - u**3 - v + 0.005, 0.005 * dv + u - v])

    expected = solve_ivp(rate, (0, 1.6), frames[0].astype(float), t_eval=data["t"], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(frames, expected.y.T, atol=1e-5)


def test_each_mode_of_the_wave_is_a_damped_oscillator():
    data = fields.damped_wave(series=1, test_series=0, size=32)["data.npz"]
    k = 2 * np.pi * np.fft.fftfreq(32)
    second = (30 - 32 * np.cos(k) + 2 * np.cos(2 * k)) / 12
    omega = np.sqrt(330**2 * (second[:, None] + second) - 25**2 + 0j)
    t = data["t"][:, None, None]
    gain = np.exp(-25 * t) * (np.cos(omega * t) + 25 / omega * np.sin(omega * t))
    np.testing.assert_allclose(
        data["w"][0], np.fft.ifft2(gain * np.fft.fft2(data["w"][0, 0])).real, atol=1e-5
    )


def test_noise_on_a_field_leaves_the_simulation_as_it_was():
    clean, noisy = (fields.reaction_diffusion(series=3, test_series=1, noise=sd) for sd in (0.0, 0.01))
    assert np.std(noisy["test.npz"]["v"] - clean["test.npz"]["v"]) == pytest.approx(0.01, rel=0.05)
