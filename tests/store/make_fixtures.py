"""Write a saved fit of each kind, with its predictions: python -m tests.store.make_fixtures

Every later release must open these and predict the same. So run this for a new format, into its new folder,
and leave the folders of released formats as they are.
"""

import json
from pathlib import Path

import greyscape as gs
from greyscape.store.archive import FORMAT
from tests.store import kinds

FOLDER = Path(__file__).parent / "fixtures"


def observed(fit, kind, warmup=None):
    """Each model's predictions for new data, and `norm` at one value of the parameter."""
    (measured,), (parameter,) = fit.core.context.system.equations.measured, fit.study.spec.parameters
    found = {
        using: fit.predict(kinds.new_data(kind), using, warmup=warmup).table[measured].tolist()
        for using in ("theory", "hybrid")
    }
    low, high = fit.study.spec.parameters[parameter].range
    return found | {"norm": [fit.landscape("norm")(**{parameter: (low + high) / 2})]}


if __name__ == "__main__":
    folder = FOLDER / f"format{FORMAT}"
    for kind in kinds.KINDS:
        fit = gs.fit(kinds.study(kind))
        fit.save(folder / f"{kind}.npz")
        (folder / f"{kind}.json").write_text(json.dumps(observed(fit, kind)) + "\n")
