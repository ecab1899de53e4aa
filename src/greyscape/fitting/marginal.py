"""The linear mixed model r = y + Z·b, in which the effects b are normal and the noise has an sd of 1.

Integrating b out leaves residuals with the covariance V = I + ZΩZᵀ. Effects that share no residual are
independent, so all is done in *clusters*: small dense matrices side by side, one for each series as a rule.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from greyscape.fitting.population import Population
from greyscape.model.caching import once
from greyscape.study.errors import StudyError

MOST_LINKED = 600
"""Effects in one cluster. Its matrix is inverted thousands of times in a fit."""
ROUNDS, SETTLED = 15, 5e-3
"""Of the fit of the variances; and a change that ends it, in about their standard errors."""
FLOOR = 0.02
"""What a variance costs in −2 log likelihood, at least. From exactly 0 it could never grow again."""
WIDEST = 1.0
"""Of a spread, in ranges."""
LEAST_FREEDOM = 0.01
"""The share of the measurements that is left to the noise, however many effects there are."""

Matrices = Float[np.ndarray, "clusters width width"]
Vectors = Float[np.ndarray, "clusters width"]


@dataclass(frozen=True, eq=False)
class Clusters:
    population: Population
    members: Int[np.ndarray, "clusters width"]
    """The effects of each; -1 pads."""
    cluster: Int[np.ndarray, " rows"]
    slot: Int[np.ndarray, "rows varying"]
    """Where in its cluster each of a row's effects is."""

    @classmethod
    def of(cls, population: Population, index: Int[np.ndarray, "rows varying"]) -> Clusters:
        from scipy.sparse import coo_array, csgraph

        used, local = np.unique(index, return_inverse=True)
        local = local.reshape(index.shape)
        links = (np.ones(local.size), (local[:, :1].repeat(local.shape[1]), local.ravel()))
        cluster = csgraph.connected_components(coo_array(links, (len(used),) * 2), directed=False)[1]
        sizes, order = np.bincount(cluster), np.argsort(cluster, kind="stable")
        if sizes.max() > MOST_LINKED:
            raise StudyError(
                f"parameters: the groups of `varies` overlap, and tie {sizes.max():,} values together. The "
                f"limit is {MOST_LINKED}.\nUse `per` for the grouping that has the fewest groups."
            )
        slot = np.empty(len(used), int)
        slot[order] = np.arange(len(used)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        members = np.full((len(sizes), sizes.max()), -1)
        members[cluster, slot] = used
        return cls(population, members, cluster[local[:, 0]], slot[local])

    @once
    def place(self) -> Int[np.ndarray, "rows varying"]:
        """Of each of a row's effects in flattened `Vectors`."""
        return self.cluster[:, None] * self.members.shape[1] + self.slot

    @once
    def _pairs(self) -> Int[np.ndarray, "rows varying varying"]:
        return self.place[:, :, None] * self.members.shape[1] + self.slot[:, None]

    @once
    def _kinds(self) -> Int[np.ndarray, "clusters width width"]:
        """For two effects of one group, their place in the flattened covariance; else one past its end."""
        owner, group = self.population.owner[self.members], self.population.group[self.members]
        count, real = len(self.population.varying), self.members >= 0
        same = (group[:, :, None] == group[:, None]) & real[:, :, None] & real[:, None]
        return np.where(same, owner[:, :, None] * count + owner[:, None], count**2)

    def spread(self, matrix: Float[np.ndarray, "varying varying"]) -> Matrices:
        return np.append(matrix, 0.0)[self._kinds]

    def pooled(self, matrices: Matrices) -> Float[np.ndarray, "varying varying"]:
        """The transpose of `spread`: a sum over the groups."""
        count = len(self.population.varying)
        sums = np.bincount(self._kinds.ravel(), matrices.ravel(), count**2 + 1)
        return sums[:-1].reshape(count, count)

    def gathered(self, effects: Float[np.ndarray, "effects *k"]) -> Float[np.ndarray, "clusters width *k"]:
        return np.concatenate([effects, np.zeros_like(effects[:1])])[self.members]

    def scattered(self, vectors: Float[np.ndarray, "clusters width *k"]) -> Float[np.ndarray, "effects *k"]:
        """0 for those that act in no row."""
        effects = np.zeros((len(self.population.owner) + 1, *vectors.shape[2:]))
        effects[self.members] = vectors
        return effects[:-1]

    def sums(self, values: Float[np.ndarray, "rows varying"]) -> Vectors:
        return np.bincount(self.place.ravel(), values.ravel(), self.members.size).reshape(self.members.shape)

    def grams(self, slopes: Float[np.ndarray, "rows varying"]) -> Matrices:
        count, width = self.members.shape
        if width == slopes.shape[1]:  # Each cluster is one group, so a row's effects are its cluster's.
            return products_by(self.cluster, count, slopes.T, slopes.T)
        products = slopes[:, :, None] * slopes[:, None]
        return np.bincount(self._pairs.ravel(), products.ravel(), count * width**2).reshape(-1, width, width)

    def by_row(self, matrices: Matrices) -> Float[np.ndarray, "rows varying varying"]:
        return matrices.ravel()[self._pairs]


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def products_by(
    group: Int[np.ndarray, " rows"],
    count: int,
    left: Float[np.ndarray, "a rows"],
    right: Float[np.ndarray, "b rows"],
) -> Float[np.ndarray, "count a b"]:
    """The sum of the outer products over the rows of each group."""
    return np.array([[np.bincount(group, a * b, count) for b in right] for a in left]).transpose(2, 0, 1)


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(values, 1e-15 * values[-1] + 1e-300) ** power @ axes.T


def _posterior(root: Matrices, gram: Matrices) -> Matrices:
    """The effects' covariance given the residuals, which needs no inverse of Ω."""
    return root @ np.linalg.solve(np.eye(root.shape[1]) + root.mT @ gram @ root, root.mT)


def _next_covariance(covariance: np.ndarray, squares: np.ndarray, information: np.ndarray) -> np.ndarray:
    """At the optimum Ω·information·Ω = squares. This is MacKay's step towards that, for matrices.

    All three are 0 where Ω is not fitted.
    """
    size, one = np.sqrt(np.maximum(np.diag(information), FLOOR / WIDEST**2)), np.eye(len(covariance))
    units = np.outer(size, size)  # In which every matrix is well scaled, whatever the ranges.
    weight, squares = np.where(one, 1.0, information / units), squares * units + FLOOR**2 * one
    if (weight == one).all() and np.count_nonzero(squares) == len(one):
        solved = np.sqrt(np.diag(squares))
        found = solved**2 / np.diag(covariance * units)
        found = np.diag(np.where(found < FLOOR, solved, found))
    else:
        root, inverse_root = _power(weight, 0.5), _power(weight, -0.5)
        solved = inverse_root @ _power(root @ squares @ root, 0.5) @ inverse_root
        found = solved @ np.linalg.solve(covariance * units, solved)
        if np.linalg.eigvalsh(found := (found + found.T) / 2)[0] < FLOOR:
            found = solved + FLOOR**2 * one  # The plain step, which cannot overshoot.
    cut = np.minimum(WIDEST * size / np.sqrt(np.diag(found)), 1)
    return found / units * np.outer(cut, cut)


class Variances(NamedTuple):
    covariance: Float[np.ndarray, "varying varying"]
    levels: Float[np.ndarray, " measured"]
    """Factors on the noise of each measured name."""


@dataclass(frozen=True, eq=False)
class Marginal:
    clusters: Clusters
    covariance: Float[np.ndarray, "varying varying"]
    effects: Vectors
    """Where the model was linearised."""
    residual: Float[np.ndarray, " rows"]
    slopes: Float[np.ndarray, "rows varying"]
    """Z"""
    own_slopes: Float[np.ndarray, "rows varying"]
    """Z, less what a segment's unknown starts can mimic. With Z itself the spreads would come out too low."""

    @once
    def _cholesky(self) -> Float[np.ndarray, "varying varying"]:
        return np.linalg.cholesky(self.covariance)

    @once
    def _root(self) -> Matrices:
        return self.clusters.spread(self._cholesky)

    @once
    def _gram(self) -> Matrices:
        return self.clusters.grams(self.slopes)

    @once
    def _own_gram(self) -> Matrices:
        return self._gram if self.own_slopes is self.slopes else self.clusters.grams(self.own_slopes)

    @once
    def posterior(self) -> Matrices:
        return _posterior(self._root, self._gram)

    @once
    def own_posterior(self) -> Matrices:
        """The effects' covariance given the residuals, where the starts are unknown too."""
        return self.posterior if self._own_gram is self._gram else _posterior(self._root, self._own_gram)

    def apply(self, effects: Vectors) -> Float[np.ndarray, " rows"]:
        """Z·b"""
        return np.sum(self.slopes * effects.ravel()[self.clusters.place], axis=1)

    def response(self, change: Float[np.ndarray, " rows"]) -> Vectors:
        """How the most likely effects follow a change of the residuals."""
        return -times(self.posterior, self.clusters.sums(self.slopes * change[:, None]))

    @once
    def typical_residual(self) -> Float[np.ndarray, " rows"]:
        """y: what would be left with no effects."""
        return self.residual - self.apply(self.effects)

    @once
    def step(self) -> Vectors:
        """To the most likely effects."""
        return self.response(self.typical_residual) - self.effects

    def penalties(self, effects: Vectors) -> Float[np.ndarray, " clusters"]:
        """bᵀΩ⁻¹b"""
        return np.sum(times(self.clusters.spread(np.linalg.inv(self._cholesky)), effects) ** 2, axis=1)

    @once
    def gains(self) -> Float[np.ndarray, " clusters"]:
        """Of `step`, in −2 log p."""
        return np.sum(self.step * times(self._gram, self.step), axis=1) + self.penalties(self.step)

    @property
    def costs(self) -> Float[np.ndarray, " clusters"]:
        """What the effects add to the deviance, by Laplace's approximation."""
        curvature = np.eye(self._root.shape[1]) + self._root.mT @ self._own_gram @ self._root
        return self.penalties(self.effects) + np.linalg.slogdet(curvature)[1]

    @once
    def _sparse(self) -> tuple[Any, Any]:
        """Z, and the M for which V^(−1/2) = I − Z·M·Zᵀ."""
        from scipy import sparse

        (rows, count), size = self.slopes.shape, self.clusters.members.size
        parts = (self.slopes.ravel(), self.clusters.place.ravel(), count * np.arange(rows + 1))
        powers, axes = np.linalg.eigh(self._root.mT @ self._gram @ self._root)
        roots, axes = np.sqrt(1 + np.maximum(powers, 0)), self._root @ axes
        blocks = axes / (roots * (1 + roots))[:, None] @ axes.mT
        diagonal = (blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))
        return sparse.csr_array(parts, (rows, size)), sparse.bsr_array(diagonal, (size, size)).tocsr()

    def whitened(self, columns: Any) -> Any:
        """V^(−1/2)·columns, which may be sparse. Residuals are then independent, as in any regression."""
        slopes, middle = self._sparse
        return columns - slopes @ (middle @ (slopes.T @ columns))

    def padded(self, changes: Float[np.ndarray, "residuals k"]) -> Float[np.ndarray, "rows k"]:
        """Changes of the means, with none in the rows of any spreads."""
        return np.pad(changes, [(0, len(self.residual) - len(changes)), (0, 0)])

    def responses(self, changes: Float[np.ndarray, "rows k"]) -> Float[np.ndarray, "clusters width k"]:
        """`response` to each column."""
        return -self.posterior @ (self._sparse[0].T @ changes).reshape(*self.effects.shape, -1)

    def between(self, influence: Float[np.ndarray, "rows k"]) -> Float[np.ndarray, "varying k"]:
        """Of k quantities on which the whitened residuals have this influence: the variance that the effects
        of each parameter cause."""
        members, population = self.clusters.members, self.clusters.population
        scores = (self._sparse[0].T @ self.whitened(influence)).reshape(*members.shape, -1)
        owns = population.owner[members] == np.arange(len(population.varying))[:, None, None]
        return np.tensordot(owns * 1.0, (self._root.mT @ scores) ** 2, 2)

    def _by_name(self, name: Int[np.ndarray, " rows"], count: int) -> list[Marginal]:
        """With only the rows of each measured name."""
        if count == 1:
            return [self]
        masks = (name == np.arange(count)[:, None]) * 1.0
        return [
            replace(
                self,
                residual=self.residual * own,
                slopes=self.slopes * own[:, None],
                own_slopes=self.own_slopes * own[:, None],
            )
            for own in masks
        ]

    def likeliest(self, name: Int[np.ndarray, " rows"], free: Bool[np.ndarray, " measured"]) -> Variances:
        """Ω and the `free` noise levels by maximum likelihood. The present levels fit the present
        residuals."""
        clusters, parts, counts = (
            self.clusters,
            self._by_name(name, len(free)),
            np.bincount(name, None, len(free)),
        )
        grams, own_grams = np.array([p._gram for p in parts]), np.array([p._own_gram for p in parts])
        pulls = np.array([clusters.sums(p.slopes * p.residual[:, None]) for p in parts])
        squares = np.array([p.residual @ p.residual for p in parts]) + 1e-300
        scores, fitted = pulls - times(grams, self.effects), clusters.population.free
        covariance, variances = self.covariance, np.ones(len(free))
        for _ in range(ROUNDS):
            root = clusters.spread(np.linalg.cholesky(covariance))
            gram, own_gram, score = (
                np.tensordot(1 / variances, own, 1) for own in (grams, own_grams, scores)
            )
            posterior = _posterior(root, gram)
            own_posterior = posterior if self._own_gram is self._gram else _posterior(root, own_gram)
            effects = -times(posterior, score)
            spread = clusters.pooled(effects[:, :, None] * effects[:, None])
            # This equals G − GCG, which would lose all its digits where the data are precise.
            information = clusters.pooled(
                np.linalg.solve(np.eye(root.shape[1]) + own_gram @ root @ root.mT, own_gram)
            )
            before, earlier = covariance, variances
            covariance = fitted * _next_covariance(covariance, fitted * spread, fitted * information)
            covariance = clusters.population.with_unit_codes(covariance)
            step = effects - self.effects
            left = squares + np.sum(step * (2 * pulls + times(grams, step)), axis=(1, 2))
            taken = np.sum(own_posterior * own_grams, axis=(1, 2, 3)) / variances / np.maximum(counts, 1)
            found = np.maximum(left / squares, LEAST_FREEDOM**2) / np.maximum(1 - taken, LEAST_FREEDOM)
            variances = np.where(free & (counts > 0), found, 1.0)
            sizes = np.sqrt(np.diag(covariance))
            known = np.sqrt(sizes * np.sqrt(np.abs(np.diag(information))))
            moves = (covariance - before) * np.outer(known / sizes, known / sizes)
            if (
                max(np.abs(moves).max(), np.abs(np.log(variances / earlier) * np.sqrt(counts)).max())
                < SETTLED
            ):
                break
        return Variances(covariance, np.sqrt(variances))

    def variance_errors(
        self, name: Int[np.ndarray, " rows"], free: Bool[np.ndarray, " measured"]
    ) -> Float[np.ndarray, " varying"]:
        """The standard errors of Ω's diagonal, from Fisher's information on Ω and the `free` levels."""
        clusters, size = self.clusters, np.sqrt(np.diag(self.covariance))
        axes, pairs = np.diag(size), np.argwhere(np.triu(clusters.population.free, 1))
        changes = [np.outer(own, own) for own in axes * ~clusters.population.is_code]
        changes += [np.outer(axes[a], axes[b]) + np.outer(axes[b], axes[a]) for a, b in pairs]
        changes = np.array([clusters.spread(own) for own in changes])
        kept = np.linalg.inv(np.eye(self._root.shape[1]) + self._own_gram @ self._root @ self._root.mT)
        grams = np.array([own._own_gram for own in self._by_name(name, len(free))])[free]
        seen, taken = kept @ self._own_gram @ changes, self.own_posterior @ grams
        counts = np.bincount(name, None, len(free))[free] - 2 * np.einsum("ncii->n", taken)
        across = np.einsum("acij,ncji->an", changes, kept @ grams @ kept.mT)
        information = np.block(
            [
                [np.einsum("acij,bcji->ab", seen, seen), across],
                [across.T, np.diag(counts) + np.einsum("acij,bcji->ab", taken, taken)],
            ]
        )
        scale = np.sqrt(np.maximum(np.diag(information), 1e-300))
        inverse = np.linalg.inv(information / np.outer(scale, scale) + 1e-12 * np.eye(len(scale)))
        return size**2 * (np.sqrt(2 * np.diag(inverse)) / scale)[: len(size)]
