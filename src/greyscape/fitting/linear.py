"""Linearised least squares whose unknowns are a few shared ones and very many local ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import lapack

from greyscape.fitting.marginal import Marginal
from greyscape.model.caching import once

Solve = Callable[[np.ndarray], np.ndarray]

FEW_LOCALS = 48
"""Up to this many local unknowns are treated as dense columns."""


class Weighted(NamedTuple):
    """Rows of a linearised problem. A row of `jacobian` has only the unknowns that act in it."""

    residual: Float[np.ndarray, " rows"]
    jacobian: Float[np.ndarray, "rows k"]
    slope: Float[np.ndarray, " rows"]
    """It multiplies the Jacobian's rows."""
    broken: Any = False
    """The columns in which derivatives that were not finite are taken as 0."""

    def columns(self, which: Any = slice(None)) -> Float[np.ndarray, "rows which"]:
        """Of the Jacobian, weighted."""
        return self.jacobian[:, which] * self.slope[:, None]

    @classmethod
    def stacked(cls, parts: list[Weighted]) -> Weighted:
        if not parts[1:]:
            return parts[0]
        residual, jacobian, slope, broken = zip(*parts, strict=True)
        return cls(
            np.concatenate(residual), np.concatenate(jacobian), np.concatenate(slope), np.any(broken, axis=0)
        )


class Columns:
    """Where the derivatives of each residual go.

    A residual has `k` local unknowns, and then those that all share.
    """

    def __init__(
        self, local: Int[np.ndarray, "residuals k"], free: Bool[np.ndarray, " unknowns"], heads: int
    ) -> None:
        size = len(free) - heads
        self.size, self.local = len(free), local
        touched = np.bincount(local.ravel(), minlength=size)
        own = np.flatnonzero(free[:size] & (touched > 0))
        is_sparse = (touched[own] < len(local) // 4) & (len(own) > FEW_LOCALS)
        self.heads = np.flatnonzero(free[size:])
        self.dense, self.sparse = np.concatenate([own[~is_sparse], size + self.heads]), own[is_sparse]
        self.fitted = np.r_[free[local].any(axis=0), free[size:]]
        """Which columns of a Jacobian have a free unknown."""
        self.dense_places = self._places(own[~is_sparse])
        self.sparse_places = self._places(self.sparse)

    def _places(self, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        column = np.full(self.size, -1)
        column[unknowns] = np.arange(len(unknowns))
        residual, k = np.nonzero(column[self.local] >= 0)
        return residual, k, column[self.local[residual, k]]


class Linear:
    """The residual r + J·δ, weighted. Vectors of unknowns are whole, with zeros for those that are fixed."""

    def __init__(self, columns: Columns, rows: Weighted, spreads: Linear | None = None) -> None:
        """`spreads` has a second row for each measurement whose sd the model gives. Those count in the
        curvature and the gradient, as a prior would."""
        residual, jacobian, weight, broken = rows
        self.marginal: Marginal | None = None
        self._tilt: Any = 0.0
        self.finite: bool = not np.any(broken & columns.fitted) and (spreads is None or spreads.finite)
        self.columns, self.residual, self.spreads = columns, residual, spreads
        count, local = len(columns.dense) - len(columns.heads), columns.local.shape[1]
        self.dense = np.zeros((len(residual), len(columns.dense)))
        row, k, column = columns.dense_places
        self.dense[row, column] = jacobian[row, k]
        whole = len(columns.heads) == jacobian.shape[1] - local
        self.dense[:, count:] = jacobian[:, local:] if whole else jacobian[:, local + columns.heads]
        self.dense *= weight[:, None]
        self.sparse: Any = None
        if len(columns.sparse):
            from scipy import sparse

            row, k, column = columns.sparse_places
            shape = (len(residual), len(columns.sparse))
            self.sparse = sparse.csr_array((jacobian[row, k] * weight[row], (row, column)), shape=shape)

    def whiten(self, marginal: Marginal, tilt: Any) -> None:
        """Integrate the random effects out, before any other use. `tilt` is added to the gradient."""
        from scipy import sparse

        parts, count = [self, self.spreads] if self.spreads else [self], len(self.residual)
        whole = marginal.whitened(np.c_[np.vstack([own.dense for own in parts]), marginal.typical_residual])
        local = (
            None
            if self.sparse is None
            else marginal.whitened(sparse.vstack([p.sparse for p in parts], "csr"))
        )
        for k, own in enumerate(parts):
            rows = slice(k * count, (k + 1) * count)
            own.dense, own.residual = whole[rows, :-1], whole[rows, -1]
            own.sparse = None if local is None else local[rows]
        self.marginal, self._tilt = marginal, tilt

    def whitened(self, changes: Float[np.ndarray, "residuals k"]) -> Float[np.ndarray, "residuals k"]:
        """What these changes of the weighted means do to the residuals."""
        if not self.marginal:
            return changes
        return self.marginal.whitened(self.marginal.padded(changes))[: len(changes)]

    @property
    def unknowns(self) -> int:
        return len(self.columns.dense) + len(self.columns.sparse)

    def apply(self, change: Float[np.ndarray, "unknowns *k"]) -> Float[np.ndarray, "residuals *k"]:
        """J·δ"""
        result = self.dense @ change[self.columns.dense]
        return result if self.sparse is None else result + self.sparse @ change[self.columns.sparse]

    def transposed(self, vector: Float[np.ndarray, "residuals *k"]) -> Float[np.ndarray, "unknowns *k"]:
        """Jᵀ·v"""
        result = np.zeros((self.columns.size, *vector.shape[1:]))
        result[self.columns.dense] = self.dense.T @ vector
        if self.sparse is not None:
            result[self.columns.sparse] = self.sparse.T @ vector
        return result

    @once
    def _gram(self) -> tuple[np.ndarray, Any, Any]:
        parts = [self, self.spreads] if self.spreads else [self]
        dense: Any = sum(own.dense.T @ own.dense for own in parts)
        if self.sparse is None:
            return dense, None, None
        return (
            dense,
            sum(own.sparse.T @ own.sparse for own in parts),
            sum(own.sparse.T @ own.dense for own in parts),
        )

    @property
    def gradient(self) -> Float[np.ndarray, " unknowns"]:
        """Half that of −2 log likelihood."""
        return self.transposed(self.residual) + (self.spreads.gradient if self.spreads else 0) + self._tilt

    @property
    def unseen(self) -> Float[np.ndarray, " unknowns"]:
        """In a population, what the gradient has beyond the residuals' own part.

        The derivatives are taken at effects that were fitted to these residuals, and so correlate with them.
        A test that left this out would find something missing in every population.
        """
        return (self.gradient - self.transposed(self.residual)) * bool(self.marginal)

    def unseen_by(self, more: Linear, solve: Solve) -> Float[np.ndarray, " columns"]:
        """The same for `more` unknowns, as these follow them."""
        return more.unseen[more.columns.dense] - more.dense.T @ self.apply(solve(self.unseen))

    def effects(self, change: Float[np.ndarray, "unknowns k"]) -> Float[np.ndarray, "rows k"]:
        """J·δ for all the rows, so that its squares are what the change costs."""
        return np.r_[self.apply(change), self.spreads.apply(change)] if self.spreads else self.apply(change)

    @once
    def diagonal(self) -> Float[np.ndarray, " unknowns"]:
        result = np.zeros(self.columns.size)
        result[self.columns.dense] = np.diag(self._gram[0])
        if self.sparse is not None:
            result[self.columns.sparse] = self._gram[1].diagonal()
        return result

    def inverse(
        self, ridge: Any, constraint: Float[np.ndarray, "constraints unknowns"] | None = None
    ) -> Solve:
        """v ↦ (JᵀJ + diag(ridge))⁻¹·v, among the changes δ that have constraint·δ = 0.

        The local unknowns are eliminated first, so the cost grows in step with their number.
        """
        dense, local = self.columns.dense, self.columns.sparse
        gram, local_gram, mixed = self._gram
        total = self.diagonal + ridge
        ridge = ridge + np.where(total > 0, 1e-14 * total, 1.0)
        gram = gram + np.diag(ridge[dense])
        if self.sparse is not None:
            from scipy.sparse import diags_array, linalg

            local_matrix = (local_gram + diags_array(ridge[local])).tocsc()
            blocks = linalg.splu(local_matrix, diag_pivot_thresh=0, options={"SymmetricMode": True})
            response = blocks.solve(mixed) if len(dense) else mixed
            gram -= mixed.T @ response
        factor, failed = gram, len(dense)
        for jitter in (0, 1e-12, 1e-10, 1e-7, 1e-3):
            if failed:
                factor, failed = lapack.dpotrf(gram + np.diag(jitter * (total + ridge)[dense]))

        def solve(vector: np.ndarray) -> np.ndarray:
            result, right = np.zeros_like(vector), vector[dense]
            if self.sparse is not None:
                right = right - response.T @ vector[local]
            if right.size:
                result[dense] = lapack.dpotrs(factor, right)[0]
            if self.sparse is not None:
                result[local] = blocks.solve(vector[local]) - response @ result[dense]
            return result

        if constraint is None or not len(constraint):
            return solve
        moves = responses(solve, constraint)

        def held(vector: np.ndarray) -> np.ndarray:
            free = solve(vector)
            return free - moves @ (constraint @ free)

        return held

    def unexplained(self, vectors: np.ndarray, ridge: Any = 0.0) -> np.ndarray:
        """What is left of these residual vectors once the unknowns are fitted to each."""
        return vectors - self.apply(self.inverse(ridge)(self.transposed(vectors)))


def responses(
    solve: Solve, constraint: Float[np.ndarray, "constraints unknowns"]
) -> Float[np.ndarray, "unknowns constraints"]:
    """The changes of all unknowns that move each constrained value by 1 at the least cost in loss."""
    moves = solve(np.ascontiguousarray(constraint.T))
    covariance = constraint @ moves
    size = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    return (moves / size) @ np.linalg.pinv(covariance / np.outer(size, size), hermitian=True) / size
