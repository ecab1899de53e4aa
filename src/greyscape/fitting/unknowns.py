"""The unknowns of a fit, as named blocks. This is the only code that knows where each lies in a vector."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

PARAMETERS, STARTS, HEADS, SHAKES = "parameters", "starts", "heads", "shakes"
"""The scaled entries; each segment's initial states; the nets' output weights; and a filter's noises."""
AUXILIARY = "auxiliary"
"""The readouts' weights, and the codes' mean, which stays at 0. No verdict or landscape is of these."""


class Prior(NamedTuple):
    """Normal, so −2 log p = precision·(value − centre)² up to a constant. With precision 0 it is flat."""

    precision: Any = 0.0
    centre: Any = 0.0


class Block(NamedTuple):
    value: np.ndarray
    bounds: Any = (-np.inf, np.inf)
    prior: Prior = Prior()
    fitted: Any = True
    """A mask of the values that are unknown at all."""
    damping: tuple[float, float] = (0.0, np.inf)
    """The least and the most, over the block's mean. The least keeps a value that the data hardly feel from
    flying off."""


class Unknowns:
    """Blocks end to end. An array over the unknowns has them on its first axis."""

    def __init__(self, blocks: Mapping[str, Block]) -> None:
        self.blocks = blocks
        ends = np.cumsum([0, *(block.value.size for block in blocks.values())]).tolist()
        self._places = {name: slice(*ends[k : k + 2]) for k, name in enumerate(blocks)}
        self.size: int = ends[-1]

    def _joined(self, parts: Sequence[Any], dtype: type = float) -> np.ndarray:
        result: np.ndarray = np.empty(self.size, dtype)
        for (name, block), part in zip(self.blocks.items(), parts, strict=True):
            result[self._places[name]].reshape(block.value.shape)[...] = part
        return result

    @property
    def vector(self) -> Float[np.ndarray, " unknowns"]:
        return self._joined([block.value for block in self.blocks.values()])

    @property
    def bounds(self) -> list[Float[np.ndarray, " unknowns"]]:
        return [self._joined([block.bounds[side] for block in self.blocks.values()]) for side in (0, 1)]

    @property
    def precision(self) -> Float[np.ndarray, " unknowns"]:
        return self._joined([block.prior.precision for block in self.blocks.values()])

    @property
    def pull(self) -> Float[np.ndarray, " unknowns"]:
        """Half the gradient of the priors' −2 log p."""
        return self._joined([b.prior.precision * (b.value - b.prior.centre) for b in self.blocks.values()])

    def only(self, name: str, mask: Any = True) -> Bool[np.ndarray, " unknowns"]:
        """Those of one block that are to be fitted, among `mask`."""
        return self.free(dict.fromkeys(self.blocks, True) | {name: np.logical_not(mask)})

    def free(self, fixed: Mapping[str, Any] | None = None) -> Bool[np.ndarray, " unknowns"]:
        """Those to fit, where `fixed` has, by block, a mask of the values that stay as they are."""
        masks = [b.fitted & np.logical_not((fixed or {}).get(name, False)) for name, b in self.blocks.items()]
        return self._joined(masks, bool)

    def damping(self, curvature: Float[np.ndarray, " unknowns"]) -> Float[np.ndarray, " unknowns"]:
        result = curvature.copy()
        for name, block in self.blocks.items():
            if (own := result[self._places[name]]).any():
                own.clip(*(own.mean() * np.array(block.damping)), out=own)
        return result

    def index(self, name: str) -> Int[np.ndarray, "*block"]:
        return self.part(name, np.arange(self.size))

    def part(self, name: str, array: Float[np.ndarray, "unknowns *k"]) -> Float[np.ndarray, "*block_and_k"]:
        return array[self._places[name]].reshape(*self.blocks[name].value.shape, *array.shape[1:])

    def whole(self, parts: Mapping[str, np.ndarray]) -> Float[np.ndarray, "unknowns *k"]:
        """The inverse of `part`. A block that is not given is 0."""
        name, first = next(iter(parts.items()))
        result = np.zeros((self.size, *first.shape[self.blocks[name].value.ndim :]))
        for name, part in parts.items():
            self.part(name, result)[...] = part
        return result
