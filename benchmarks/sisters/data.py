"""The data of two sister methods' experiments. Their studies are beside this file."""

import numpy as np

from greyscape.examples.populations import Files, files, paths

_AUTHORS_SEED = 666
"""With which Qian et al. drew their readout and their hidden dynamics."""


def latent_patients(seed: int = 0, series: int = 100, test_series: int = 1000, noise: float = 0.2) -> Files:
    """Disease, immune reaction, immunity, a drug and two more states, mixed into 20 standardised channels.

    Half of the values are hidden. After Qian et al. (NeurIPS 2021).
    """
    theirs = np.random.RandomState(_AUTHORS_SEED)
    readout = theirs.randn(20, 7) * theirs.binomial(1, 0.5, (20, 7))
    mixing = theirs.randn(6, 2) * theirs.binomial(1, 0.5, (6, 2)) / 6
    rng, count, days = np.random.default_rng(seed), series + test_series, np.arange(15.0)
    doses = (days == rng.integers(14, size=(count, 1))) * rng.uniform(0, 10, (count, 1))

    def rate(_: float, gut: np.ndarray, *z: np.ndarray) -> list[np.ndarray]:
        disease, reaction, immunity, drug = z[:4]
        return [
            -gut,
            disease * (1 - immunity**2 - reaction),
            disease - reaction + disease * reaction + reaction**2 / (1 + reaction**2) - drug * reaction,
            reaction,
            gut - drug,
            *np.tanh(mixing.T @ z),
        ]

    states = [np.r_[np.zeros((1, count)), rng.exponential(0.01, (6, count))]]
    for dose in doses.T[:-1]:
        states.append(paths(rate, states[-1] + np.outer(np.arange(7) == 0, dose), days[:2])[..., 1])
    hidden = np.concatenate([np.stack(states, -1)[1:], np.ones((1, *doses.shape))])
    seen = np.tensordot(readout, hidden, 1) + rng.normal(0, noise, (20, *doses.shape))
    seen = (seen - seen.mean(axis=(1, 2), keepdims=True)) / seen.std(axis=(1, 2), keepdims=True)
    seen[rng.random(seen.shape) < 0.5] = np.nan
    channels = {f"y{number}": channel for number, channel in enumerate(seen, 1)}
    return files(days, {"dose": doses} | channels, {"D0": states[0][1], "R0": states[0][2]}, series)


def forced_pendulums(seed: int = 0, series: int = 100, test_series: int = 300, noise: float = 0.01) -> Files:
    """x″ = −w²·sin x − g·x′ + A·w²·cos(2πft), from rest. After Takeishi and Kalousis (NeurIPS 2021)."""
    rng, t = np.random.default_rng(seed), 0.05 * np.arange(50)
    low, high = [0.785, 0, 0, 3.14, -1.57], [3.14, 0.8, 40, 6.28, 1.57]
    w, g, force, f, start = rng.uniform(low, high, (series + test_series, 5)).T

    def rate(time: float, x: np.ndarray, v: np.ndarray) -> list[np.ndarray]:
        return [v, w**2 * (force * np.cos(2 * np.pi * f * time) - np.sin(x)) - g * v]

    x = paths(rate, np.array([start, 0 * start]), t)[0]
    return files(t, {"x": rng.normal(x, noise)}, {"w": w, "g": g, "A": force, "f": f}, series)
