"""Fields as starting values, allowing for their noise.

A simulation from a noisy frame biases every rate that smooths or spreads it. Starting from the frame's
expected true value removes that bias, and a Wiener filter gives that value.
"""

import numpy as np
from jaxtyping import Float

_BAND = 32
"""How many modes of like wavenumber share one estimate of their power."""


def _spectrum(frames: np.ndarray, dimensions: int, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal modes, flattened, and their order from smooth to rough."""
    from scipy import fft

    shape, axes = frames.shape[-dimensions:], tuple(range(-dimensions, 0))
    modes = (fft.fftn if periodic else fft.dctn)(frames, axes=axes, norm="ortho")
    waves = np.meshgrid(*(fft.fftfreq(n) if periodic else np.arange(n) / n for n in shape), indexing="ij")
    order = np.argsort(np.sum(np.square(waves), axis=0).ravel(), kind="stable")
    return modes.reshape(*frames.shape[:-dimensions], -1), order


def noise_level(frames: Float[np.ndarray, "time *grid"], periodic: bool) -> float:
    """The size of what is rough in both space and time, in the stretch where there is least of it."""
    frames = frames[np.isfinite(frames).reshape(len(frames), -1).all(axis=1)]
    if not len(frames):
        return 0.0
    modes, order = _spectrum(frames.astype(float), frames.ndim - 1, periodic)
    rough = modes[:, order[len(order) // 2 :]]
    if len(rough) > 3:
        rough = np.diff(rough, 3, axis=0) / np.sqrt(20)
    power = np.sort(np.mean(np.abs(rough) ** 2, axis=1))
    return float(np.sqrt(np.median(power[power <= 4 * power[0]])))


def denoised(frames: Float[np.ndarray, "frames *grid"], noise: float, periodic: bool) -> np.ndarray:
    from scipy import fft

    modes, order = _spectrum(frames, frames.ndim - 1, periodic)
    edges = np.linspace(0, len(order), max(len(order) // _BAND, min(len(order), 8)) + 1).astype(int)
    power = np.add.reduceat(np.abs(modes[:, order]) ** 2, edges[:-1], axis=1) / np.diff(edges)
    modes[:, order] *= np.repeat(
        np.maximum(1 - noise**2 / np.maximum(power, 1e-300), 0), np.diff(edges), axis=1
    )
    inverse = fft.ifftn if periodic else fft.idctn
    return inverse(modes.reshape(frames.shape), axes=tuple(range(1, frames.ndim)), norm="ortho").real


def filled(frames: Float[np.ndarray, "frames *grid"]) -> Float[np.ndarray, "frames *grid"]:
    """Each missing cell as the mean of its neighbours, from the edge of a gap inward."""
    frames, size = frames.astype(float), (1,) + (3,) * (frames.ndim - 1)
    while not (known := np.isfinite(frames)).all():
        from scipy import ndimage

        share = ndimage.uniform_filter(known.astype(float), size)
        if not (edge := ~known & (share > 1e-9)).any():
            break
        frames[edge] = ndimage.uniform_filter(np.nan_to_num(frames), size)[edge] / share[edge]
    return np.nan_to_num(frames)
