"""Timing of loops, with extrapolation for those that are too long to run."""

from statistics import median
from time import perf_counter


class Clock:
    def __init__(self, limit=None):
        self.limit = limit
        self.each = {}  # by loop: the seconds of a typical pass
        self.whole = {}  # by loop: the seconds of all passes, whether run or extrapolated
        self.skipped = 0.0  # the seconds that the passes not run would have taken

    def passes(self, name, count):
        """Count to `count`, or only to the limit. The median pass stands for those left out."""
        laps = []
        for index in range(min(count, self.limit or count)):
            start = perf_counter()
            yield index
            laps.append(perf_counter() - start)
        self.each[name] = median(laps)
        rest = (count - len(laps)) * self.each[name]
        self.whole[name] = sum(laps) + rest
        self.skipped += rest
