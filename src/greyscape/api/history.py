"""What a run inherits from the earlier ones in its folder: their log, and the rows that they have seen."""

from typing import Any

import numpy as np

from greyscape.analysis.confirmation import Results, with_confirmations
from greyscape.data.dataset import Dataset
from greyscape.data.fingerprints import fingerprints, mostly_shared, moved_under_seal
from greyscape.data.load import load
from greyscape.data.splits import sealed_rows, take
from greyscape.store import ledger
from greyscape.store.folder import FIT, LEDGER, Folder
from greyscape.store.ledger import Record
from greyscape.study.errors import counted
from greyscape.study.study import Study


def sealed_data(study: Study) -> Dataset | None:
    """The rows that a fit of this study keeps for `confirm`, if any."""
    if not study.spec.split.confirm:
        return None
    system, data = load(study)
    data, sealed = sealed_rows(data, study.spec.split.confirm, dynamic=bool(system.equations.states))
    return take(data, np.flatnonzero(sealed)) if sealed.any() else None


def inherit(
    results: Results, fitted: Dataset, sealed: Dataset | None, folder: Folder
) -> tuple[Results, list[Record]]:
    """A new run's results with the folder's past in them, and the ledger to write beside them."""
    earlier, now = folder.results(), ledger.record_of(fitted)
    records = ledger.read(folder.path / LEDGER)
    if not records and (saved := ledger.record_in_fit(folder.path / FIT)):
        records = [saved]
    if not records and earlier and sealed and not _same_seal(earlier, results):
        # Nothing tells which rows that run fitted, so it may have fitted any.
        records = [Record("", fingerprints(sealed))]
    if earlier:
        results = results | {"explored": _carried(earlier, records, now)}
    if sealed and (seen := _seen(records, now, sealed)):
        warning = (
            f"An earlier run in this folder may have fitted {counted(seen, 'row')} of those now sealed, so "
            "`confirm` will be no independent check. Editing the data or `split.confirm` moves the seal."
        )
        results = results | {
            "data": results["data"] | {"sealed_rows_seen": seen},
            "warnings": [warning, *results["warnings"]],
        }
    return with_confirmations(results), records + [now] * (not any(map(now.same_as, records)))


def _same_seal(one: Results, other: Results) -> bool:
    same_data = one["run"].get("data_sha256") == other["run"]["data_sha256"]
    return same_data and one["data"]["rows"] == other["data"]["rows"]


def _seen(records: list[Record], now: Record, sealed: Dataset) -> int:
    hidden, seen = fingerprints(sealed), np.zeros(len(sealed.time), bool)
    for record in records:
        seen |= moved_under_seal(record.fitted, now.fitted, hidden)
    return int(seen.sum())


def _carried(earlier: Results, records: list[Record], now: Record) -> list[dict[str, Any]]:
    """The earlier log. Each entry keeps the equations and the data that it was made with."""
    made_with = {"equations": earlier["equations"], "data_sha256": earlier["run"]["data_sha256"]}
    log = [made_with | entry for entry in with_confirmations(earlier)["explored"]]
    since = {sha256: _data_since(sha256, records, now) for sha256 in {entry["data_sha256"] for entry in log}}
    return [entry | {"earlier_run": True, "data_since": since[entry["data_sha256"]]} for entry in log]


def _data_since(sha256: str, records: list[Record], now: Record) -> str:
    """What has become of the data that had this hash. In doubt, they were only edited."""
    if sha256 == now.sha256:
        return "same"
    then = [record.fitted for record in records if record.sha256 == sha256]
    if not then or any(mostly_shared(rows.value, now.fitted.value) for rows in then):
        return "edited"
    return "remeasured" if any(mostly_shared(rows.place, now.fitted.place) for rows in then) else "replaced"
