"""Rows that were pasted in more than once, and would count as independent measurements."""

import numpy as np
import pandas as pd

from greyscape.data.rows import Rows
from greyscape.study.system import System

_FEWEST = 5
"""How many different measurements must recur. Rounded replicates seldom agree five times in a row."""
_COARSE = "{:.3g}"
"""Values of three digits or fewer may agree for long stretches, so only finer ones show a pasted part."""
_SAMPLED = 100
"""How many rows of a stretch are searched for such fine values."""

_ADVICE = "Copies make the intervals too narrow: remove them, unless they were measured anew."


def repeats(rows: Rows, system: System) -> list[str]:
    """A note if all rows, or a stretch of them, are there several times to the last digit."""
    names = [name for name in system.equations.measured if name in rows.values]
    if not names or system.equations.grid:
        return []
    measured = np.column_stack([rows.values[name] for name in names])
    present = np.flatnonzero(~np.isnan(measured).all(axis=1))
    frame = pd.DataFrame(np.column_stack([rows.time, *rows.values.values()])[present])
    # Each row's kind is the number of the first row that equals it.
    _, first, codes, counts = np.unique(
        pd.util.hash_pandas_object(frame, index=False),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    kind = first[codes]
    copied = kind != np.arange(len(kind))
    if not copied.any():
        return []
    times = np.gcd.reduce(counts)
    if times > 1 and len(np.unique(np.nan_to_num(measured[present[first]]), axis=0)) >= _FEWEST:
        place = rows.at(*present[copied])
        return [f"{place}: the whole block of rows is there {times} times, to the last digit. {_ADVICE}"]
    follows = np.append(False, copied[1:] & copied[:-1] & (np.diff(kind) == 1))
    begins = np.flatnonzero(~follows)
    ends = np.append(begins[1:], len(kind))
    pasted: list[int] = []
    for begin, end in np.column_stack([begins, ends])[ends - begins >= _FEWEST]:
        values = measured[present[begin:end][:_SAMPLED]]
        fine = {value for value in values[~np.isnan(values)] if float(_COARSE.format(value)) != value}
        pasted += range(begin, end) if len(fine) >= _FEWEST else ()
    if not pasted:
        return []
    copies, originals = rows.at(*present[pasted]), rows.at(*present[kind[pasted]])
    return [f"{copies}: these repeat earlier rows to the last digit ({originals}). {_ADVICE}"]
