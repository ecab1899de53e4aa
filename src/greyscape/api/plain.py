"""What results, comparisons and designs share: their figures as plain values."""

import copy
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class PlainValues:
    _results: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. For a `Result`, it is the contents of results.json."""
        return copy.deepcopy(self._results)

    def to_json(self) -> str:
        return json.dumps(self._results, indent=2, allow_nan=False) + "\n"
