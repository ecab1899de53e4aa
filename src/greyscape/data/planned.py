"""Rows that no file holds: chosen times and inputs, with nothing measured."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from greyscape.data.dataset import Dataset
from greyscape.data.steady import STEADY

NEW = "new"
"""The label of a group that no fit has seen."""


def planned(
    like: Dataset,
    labels: Sequence[str],
    time: Float[np.ndarray, "series rows"],
    inputs: Float[np.ndarray, "series rows inputs"],
    extras: Mapping[str, Float[np.ndarray, " series"]],
    jumps: Float[np.ndarray, "series rows states"] | None = None,
) -> Dataset:
    """For the study that has the data `like`. A column that `extras` lacks keeps its first value there."""
    (count, rows), total = time.shape, time.size
    series, first = (
        np.arange(count).repeat(rows),
        {key: own[:1] for key, own in like.extras.items() if key != STEADY},
    )
    first |= {"t": time[:, 0]} if "t" in first else {}
    return Dataset(
        labels=tuple(labels),
        offsets=rows * np.arange(count + 1),
        time=(time - time[:, :1]).ravel(),
        origin=time[:, 0],
        measured=np.full((total, like.measured.shape[1]), np.nan),
        sd=np.tile(np.nanmedian(np.where(np.isnan(like.measured), np.nan, like.sd), axis=0), (total, 1)),
        inputs=inputs.reshape(total, inputs.shape[-1]),
        jumps=np.zeros((total, like.jumps.shape[1]))
        if jumps is None
        else jumps.reshape(total, jumps.shape[-1]),
        source=np.arange(total),
        extras={key: np.broadcast_to(own, count)[series] for key, own in (first | dict(extras)).items()},
        groups={
            key: (tuple(labels), series) if key == "series" else ((NEW,), 0 * series) for key in like.groups
        },
        sha256=hashlib.sha256(time.tobytes() + inputs.tobytes()).hexdigest(),
    )
