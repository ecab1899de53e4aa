"""What an experiment would teach if something is missing that the data have not shown yet.

The best explanation may hold only where the data are. So it is imagined with one more edit, as large as they
allow. After the experiment that edit would be known, and `likely` would span each further one in turn.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from greyscape.analysis.designing.choices import Choices, Experiments
from greyscape.analysis.designing.learning import Learner
from greyscape.analysis.explaining.catalogue import MOST_EDITS, Edit
from greyscape.analysis.explaining.rivals import Found, further_edits
from greyscape.fitting import thresholds
from greyscape.fitting.objective import Fitted
from greyscape.fitting.unknowns import STARTS
from greyscape.model.caching import once
from greyscape.model.edits import ONE, SLOTS

SURPRISES, FURTHER_EDITS = 5, 12
"""Edits that are imagined, and that each is then tried with."""
EVER_VISIBLE = 1e-3
"""The share of an edit that the theory must fail to mimic in the present data, for new data to show more."""
LARGEST_MOVE = 0.1
"""Of its range, that a surprise moves a parameter."""
USUAL_DEVIATION = 0.8
"""The mean size of a standard normal, by which noise moves an estimate under a further edit."""


@dataclass(frozen=True, eq=False)
class Surprise:
    batches: list[Learner]
    """The same model, each with some further edits at 0 in its spare slots."""
    shared: int
    """How many unknowns it has without those."""

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([parts[0], *(own[..., self.shared :] for own in parts[1:])], axis=-1)

    @once
    def known(self) -> Float[np.ndarray, "unknowns unknowns"]:
        """The information of the present data."""
        curvature = self.batches[0].posterior.curvature
        columns = self._joined([own.posterior.curvature.linear.apply(own.directions) for own in self.batches])
        starts = curvature.fitted.objective.linearise(
            curvature.fitted.solution, curvature.unknowns.only(STARTS)
        )
        left, count = starts.unexplained(columns), len(self.batches[0].typical)
        return left.T @ left + np.diag(thresholds.RANGE_PRECISION * (np.arange(left.shape[1]) < count))

    def information(
        self, choices: Choices, experiments: Experiments, judge: Learner, also: dict[str, float]
    ) -> Float[np.ndarray, "count unknowns unknowns"]:
        """NaN where it blows up."""
        seen, weights = zip(
            *(own.seen(choices, experiments, judge, also) for own in self.batches), strict=True
        )
        whole = seen[0]._replace(by_shared=self._joined([own.by_shared for own in seen]))
        lesson = self.batches[0].lesson(whole, weights[0], whole.values[..., None])
        return lesson.information + 0 * lesson.squares[..., None]

    def reach(self, information: np.ndarray, temperature: float) -> Float[np.ndarray, "count parameters"]:
        """Half the width of `likely`."""
        sound, first = np.isfinite(information).all(axis=(1, 2)), self.batches[0]
        total, own = (self.known + np.nan_to_num(information)) / temperature, slice(self.shared)
        sizes = np.sqrt(np.einsum("cii->ci", total))[..., None] + 1e-150
        total, count = total / sizes / sizes.mT, len(first.typical)
        covariance = np.linalg.inv(total[:, own, own] + 1e-12 * np.eye(self.shared))
        following = covariance @ (mixed := total[:, own, self.shared :])
        left = 1 - np.sum(mixed * following, axis=1, keepdims=True)
        shifts = np.abs(following) / np.sqrt(np.where(left > thresholds.ABSORBED_WHOLLY**2, left, np.inf))
        shift = shifts.max(axis=2, initial=0)[:, :count] / sizes[:, :count, 0]
        half = (
            first.posterior.quantile()
            * np.sqrt(np.einsum("cii->ci", covariance))[:, :count]
            / sizes[:, :count, 0]
        )
        reach = np.maximum(thresholds.AFTER_CHOICE * half, np.hypot(half, shift) + USUAL_DEVIATION * shift)
        return np.where(sound[:, None], reach, np.nan)


def _with(found: Found, edits: tuple[Edit, ...], like: Fitted, further: list[Edit]) -> Surprise:
    search, spare = found.search, SLOTS - len(edits)
    further = [own for own in further if search.compatible(edits, own)]
    batches = [[*edits, *further[begin : begin + spare]] for begin in range(0, len(further) or 1, spare)]
    shared = search.bench.context.space.count + sum(own.unknowns for own in edits)
    return Surprise([Learner(search.bench.start(own, like.solution)) for own in batches], shared)


def surprises(found: Found) -> list[Surprise]:
    """The edits that hide best in the present data, each with either sign.

    If no edit can be added, it is the best explanation itself.
    """
    search, trial = found.search, found.best.trial
    shares, imagined = further_edits(search, trial), []
    # A term in one variable comes before a product of several, as in the search.
    further = sorted(
        (edit for edit in shares if shares[edit] > EVER_VISIBLE),
        key=lambda edit: (len(set(edit.variables) - {ONE}) > 1, shares[edit]),
    )
    # Edits with the same share are one formula in two spellings. A sensor's fault does not hide in the data.
    alike = {round(shares[edit], 6): edit for edit in reversed(further) if edit.kind != "sensor"}
    further = [edit for edit in further if edit in alike.values()][:FURTHER_EDITS]
    for edit in further[: SURPRISES * (len(trial.edits) < MOST_EDITS)]:
        learner = Learner(search.bench.start([*trial.edits, edit], trial.fitted.solution))
        curvature, axis = learner.posterior.curvature, learner.directions[:, -1]
        change = learner.posterior.solve(axis)
        change /= np.sqrt(axis @ change)
        change /= max(np.abs(curvature.of_entries(change)).max() / LARGEST_MOVE, 1)
        for side in (-1, 1):
            moved = curvature.moved(side * change)
            numbers = moved.correction.numbers().tolist()
            edits = tuple(
                replace(own, numbers=tuple(new))
                for own, new in zip((*trial.edits, edit), numbers, strict=False)
            )
            if np.isfinite((like := Fitted(learner.fitted.objective, moved)).error()):
                imagined.append(_with(found, edits, like, further))
    return imagined or [_with(found, trial.edits, trial.fitted, further)]
