"""The sets of edits that explain most of a screen's target: a beam search, by least squares."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from greyscape.analysis.explaining.catalogue import MOST_EDITS, Edit, key_of
from greyscape.analysis.explaining.screen import Screen
from greyscape.fitting.solution import Solution
from greyscape.model.edits import NUMBERS

WIDTH, BRANCHES = 3, 16
"""Sets of each size that are extended, and the best extensions of each that are kept."""
COLLINEAR = 1e-6
"""A squared share of an effect below which it is the screen's own error."""

Chosen = tuple[int, ...]
Scores = dict[Chosen, float]


class Beam:
    def __init__(
        self,
        screen: Screen,
        edits: Sequence[Edit],
        costs: np.ndarray,
        compatible: Callable[[list[Edit], Edit], bool],
    ) -> None:
        self._screen, self._edits, self._costs, self._compatible = screen, edits, costs, compatible
        self._effects = screen.effects(edits)
        self._lengths = np.linalg.norm(self._effects, axis=2, keepdims=True)
        self._used = self._lengths[..., 0] > 0
        self._columns = screen.unexplained((self._effects[self._used] / self._lengths[self._used]).T).T
        self._target = screen.unexplained(screen.target[:, None])[:, 0]
        padded = self._padded(self._columns)
        self._grams = padded @ padded.transpose(0, 2, 1)
        self._place = np.cumsum(self._used).reshape(self._used.shape) - 1

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        """From a row for each column that an edit has, to three for every edit."""
        result = np.zeros((*self._used.shape, rows.shape[1]))
        result[self._used] = rows
        return result

    def _left(self, chosen: Chosen) -> tuple[float, np.ndarray]:
        """The squares that this set leaves, and those that it would with each further edit."""
        own = self._columns[self._place[list(chosen)][self._used[list(chosen)]]]
        powers, axes = np.linalg.eigh(own @ own.T)
        basis = (axes[:, powers > COLLINEAR] / np.sqrt(powers[powers > COLLINEAR])).T @ own
        left = self._target - basis.T @ (basis @ self._target)
        products = self._padded(self._columns @ np.c_[basis.T, left])
        shared, gradients = products[..., :-1], products[..., -1:]
        fresh = self._grams - shared @ shared.transpose(0, 2, 1) + COLLINEAR * np.eye(NUMBERS)
        return left @ left, left @ left - np.sum(gradients * np.linalg.solve(fresh, gradients), axis=(1, 2))

    def best(self, scores: Scores, size: int) -> list[Chosen]:
        """Best first, and each set of families once."""
        found: dict[frozenset[Any], Chosen] = {}
        for chosen in sorted((own for own in scores if len(own) == size), key=scores.__getitem__):
            found.setdefault(key_of([self._edits[k] for k in chosen]), chosen)
        return list(found.values())

    def scores(self, temperature: float, error: float, kept: int) -> Scores:
        """`error` is the share of the target's squares that is the screen's own.

        The first `kept` edits are its path's.
        """
        edits, floor = self._edits, error * self._target @ self._target + 1e-300
        linear, extended = np.array([edit.linear for edit in edits]), set()
        scores: Scores = {}

        def extend(chosen: Chosen) -> None:
            if chosen in extended:
                return
            extended.add(chosen)
            (own, more), cost = self._left(chosen), self._costs[list(chosen)].sum()
            scores[chosen] = self._screen.count * np.log(own + floor) / temperature + cost
            looks = (
                self._screen.count * np.log(np.maximum(more, 0) + floor) / temperature + cost + self._costs
            )
            order, others = np.argsort(looks, kind="stable"), [edits[k] for k in chosen]
            for among, count in ((order, BRANCHES), (order[linear[order]], WIDTH)):
                families = set()
                for k in among.tolist():
                    if edits[k].family not in families and self._compatible(others, edits[k]):
                        families.add(edits[k].family)
                        scores[tuple(sorted((*chosen, k)))] = looks[k]
                        if len(families) == count:
                            break

        def leaders(size: int, width: int) -> list[Chosen]:
            sets = self.best(scores, size)
            return sets[:width] + [own for own in sets if linear[list(own)].all()][:width]

        extend(())
        for size in range(1, MOST_EDITS):
            for chosen in [*itertools.combinations(range(kept), size)] * (size >= kept - 1) + leaders(
                size, WIDTH
            ):
                extend(chosen)
        for size in range(2, MOST_EDITS + 1):  # An edit that was chosen early may be better swapped.
            for chosen in leaders(size, 1):
                for fewer in itertools.combinations(chosen, size - 1):
                    extend(fewer)
        return scores

    def start(self, chosen: Chosen) -> tuple[list[Edit], Solution]:
        index = list(chosen)
        unexplained = self._columns[self._place[index]] * self._lengths[index]
        return self._screen.start([self._edits[k] for k in chosen], self._effects[index], unexplained)
