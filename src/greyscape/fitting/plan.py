"""Every decision that depends on how large the data are. No other module compares a size with a constant.

A *number* is one measured value: a cell of a table, or of a field's frame. Each budget is a cap or changes
smoothly with the size, so data just above one are treated like data just below it.
"""

import math
from dataclasses import dataclass

import numpy as np

from greyscape.study.schema import Spec

TRAINABLE = 20_000
"""Numbers from which a deep network has enough to learn from, and may compete with the fixed features."""
FULL_EFFORT, LEAST_EFFORT = 6000, 1 / 8
"""Up to this many numbers a hybrid gets all its steps. More data make it nearer linear, so fewer do."""
JACOBIAN = 3e7
"""Derivatives in a second-order fit: about 250 MB, and a second to compute."""
REFIT_WORK, MOST_REFIT_STEPS = 6e6, 4
"""Operations that the steps of one refit may simulate. Beyond it, the first-order response stands alone."""
SCREENING, LEAST_SCREENED, SCREENED_PER_PARAMETER = 500_000, 64, 96
"""Residuals computed to screen the starts of a search, and the bounds on how many starts that is."""
MOST_POLISHED, LEAST_POLISHED, POLISHING = 16, 4, 32
"""Starts in one round of a search, and their work in units of the search's sample."""
SEARCHING, FEWEST_STARTS = 3e8, 2
"""Operations in one Jacobian, times the starts of a search: about two minutes of one core."""
SCANNING, MOST_SCANNED, LEAST_SCANNED = 1_000_000, 256, 36
"""Residuals computed to scan one position or frequency, and the bounds on how many values that is."""
CERTIFIED, CERTIFIED_NUMBERS, LOOSEST = 1e-13, 250, 1e-5
"""The tolerance that gives NIST's certified digits, up to the size of its data. Rounding in a longer sum
hides such gains, so it loosens to a three-hundredth of a standard error."""
PROFILING, LEAST_PROFILED = 400_000, 8
"""Numbers times entries that are profiled: a few seconds' work."""
LEAST_TRAINING_STEPS = 400
"""Few data are learned in few steps, and more would only learn their noise."""
NUMBERS_IN_A_FIELD_SEGMENT = 4096
OWNING_SAMPLE = 12_000
POPULATION_COST = 5
"""About how many times longer a step takes with random effects, and so how much smaller its samples are."""


@dataclass(frozen=True)
class Plan:
    numbers: int
    """In the data, counted once for each window that holds them."""
    effort: float
    """The share of its steps that a hybrid's second-order fit takes."""
    may_train: bool
    layers: tuple[int, ...]
    """Of a network that trains on minibatches."""
    training_steps: int
    batch_points: int
    theory_sample: int
    profiled_entries: int
    """How many intervals may come from the profile of the loss."""
    pilot_sample: int
    """Numbers in the hybrid's first fit, which shows whether more are needed."""
    search_sample: int = 4000
    scored_sample: int = 300_000
    """Held-out numbers that are scored."""
    tested_sample: int = 25_000
    """Numbers in a test for a missing term."""
    named_sample: int = 4000
    """Numbers on which explanations are compared."""
    polished_sample: int = 25_000
    """Numbers that the best explanation is then fitted to."""
    surveyed_points: int = 40_000
    """On which a network's inputs are standardised, and its units placed."""
    landscape_points: int = 250_000
    refitted_points: int = 100_000
    """The same, where each value of a landscape takes a simulation."""
    checked_sample: int = 100_000
    """Numbers on which a prediction's solver is chosen."""
    longest_series: int = 4096
    """Rows from which a series is fitted as several segments."""
    predicted_share: float = 3e-6
    """Of a name's spread, that a finer solver may still move a prediction by."""
    chaotic_window: int = 0
    """If the search found the theory chaotic: the rows of the windows that all its fits are kept to."""

    @classmethod
    def of(cls, spec: Spec, numbers: int, *, encodes: bool, owns_states: bool = False) -> Plan:
        """States that a net owns are learned from all the data there are, and far from linearly."""
        field, may_train = spec.grid is not None, numbers > TRAINABLE
        slower = (
            POPULATION_COST
            if spec.population.codes or any(own.varies for own in spec.parameters.values())
            else 1
        )
        deep = may_train and not encodes
        # Each cell of a field runs the net, so it is narrower there. Cells are much alike, so more are taken.
        width = spec.fit.width or (64 if deep and not field else 32)
        most_steps, batch_points = (
            (800, 640) if encodes else (2000, 1024) if field else (3000, 384) if deep else (2000, 256)
        )
        return cls(
            numbers=numbers,
            effort=1.0
            if owns_states
            else float(np.clip((FULL_EFFORT / max(numbers, 1)) ** 2, LEAST_EFFORT, 1)),
            may_train=may_train,
            layers=(width,) * (spec.fit.depth or (3 if deep else 2)),
            training_steps=int(np.clip(2 * numbers, LEAST_TRAINING_STEPS, most_steps)),
            batch_points=batch_points,
            theory_sample=1_000_000 if field else numbers,
            profiled_entries=max(PROFILING // max(numbers, 1), LEAST_PROFILED),
            pilot_sample=OWNING_SAMPLE if owns_states else (24_000 if field else 12_000) // slower,
            predicted_share=1.0 if field else cls.predicted_share,
            named_sample=cls.named_sample // slower,
        )

    def steps(self, full: int) -> int:
        return max(round(full * self.effort), 2)

    def second_order_sample(self, cost: float) -> int:
        """Numbers in a hybrid's final fit, if each costs this many derivatives."""
        return max(int(JACOBIAN / cost), 2 * self.pilot_sample)

    def screened(self, numbers: int, parameters: int) -> int:
        return int(np.clip(SCREENING // numbers, LEAST_SCREENED, SCREENED_PER_PARAMETER * max(parameters, 1)))

    def polished(self, numbers: int) -> int:
        return int(np.clip(POLISHING * self.search_sample // numbers, LEAST_POLISHED, MOST_POLISHED))

    def most_starts(self, work: float) -> int:
        """If one Jacobian takes this many operations."""
        return max(int(SEARCHING / work), FEWEST_STARTS)

    def scanned(self, numbers: int) -> int:
        return int(np.clip(SCANNING // numbers, LEAST_SCANNED, MOST_SCANNED))

    def last_tolerance(self, numbers: int) -> float:
        """Of the theory's fit. It rises a hundredfold with each doubling of the size."""
        return min(CERTIFIED * 100 ** math.log2(max(numbers / CERTIFIED_NUMBERS, 1)), LOOSEST)

    def refit_steps(self, work: float) -> int:
        """Of one refit, if a simulation takes this many operations."""
        return min(int(math.sqrt(REFIT_WORK / work)), MOST_REFIT_STEPS)

    def field_segment(self, cells: int) -> int:
        """Frames in one segment of a field's minibatch."""
        return max(NUMBERS_IN_A_FIELD_SEGMENT // cells, 2)
