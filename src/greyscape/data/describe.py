"""What was understood of a study and its data, in plain lines."""

import re

import numpy as np

from greyscape.data.dataset import Dataset
from greyscape.study.errors import counted, harmless, listed
from greyscape.study.printing import show
from greyscape.study.study import Study
from greyscape.study.system import Initial, System

_NOISES = {"log": "proportional noise", "poisson": "counts", "negative_binomial": "overdispersed counts"}


def describe(study: Study, system: System, dataset: Dataset, sealed: int = 0) -> list[str]:
    added = not any(node.op == "net" for _, node in study.statements.nodes())
    notes = [*dataset.notes, *system.notes]
    lines = [
        study.spec.title or study.origin,
        "",
        *_data(study, system, dataset),
        *[f"Sealed until `greyscape confirm`: {counted(sealed, 'more row')}"] * bool(sealed),
        "",
        "Names",
        *_names(study, system, dataset),
        "",
        "Equations as fitted"
        + (f", with net() added to {listed(system.equations.carriers)}" if added else ""),
        *(f"  {line}" for line in system.lines),
        *(["", "Notes"] if notes else []),
        *(f"  {note}" for note in notes),
    ]
    return [harmless(line).rstrip() for line in lines]


def _data(study: Study, system: System, dataset: Dataset) -> list[str]:
    data = study.spec.data
    size = counted(int((dataset.source >= 0).sum()), "frame" if dataset.grid else "row")
    size += f" of {' x '.join(map(str, dataset.grid))}" if dataset.grid else ""
    names = f" ({listed(dataset.labels, 6)})" if len(dataset.labels) > 1 else ""
    source = listed(data.file, 3) or "memory"
    lines = [f"Data: {size} in {counted(len(dataset.labels), 'series')}{names}, from {source}"]
    time = dataset.time + dataset.origin[dataset.series]
    if system.equations.states or time.any():
        source = f"steps of {data.step:g}" if data.step else f"column {data.time or 't'}"
        unit = f" {data.time_unit}" if data.time_unit else ""
        dates = f", starting on {min(dataset.stamps)}" if dataset.stamps else ""
        lines.append(f"Time: t runs from {time.min():.12g} to {time.max():.12g}{unit} ({source}){dates}")
    return lines


def _names(study: Study, system: System, dataset: Dataset) -> list[str]:
    equations = system.equations
    details: dict[str, list[str]] = {name: [] for name, _, _ in system.roles}
    for index, name in enumerate(equations.measured):
        details[name].append(counted(int((~np.isnan(dataset.measured[:, index])).sum()), "measurement"))
        noise = system.noise[index]
        details[name] += [_NOISES.get(noise.family, f"{noise.family} noise")] * (noise.family != "normal")
        details[name] += ["known noise"] * noise.declared
        details[name] += [f"sd = {show(formula)}" for k, formula in equations.spreads if k == index]
    for index, (name, start) in enumerate(zip(equations.states, system.initial, strict=True)):
        details[name].append(_start(start, bool(equations.grid)))
        details[name] += ["process noise"] * (name in study.spec.process)
        if name in study.spec.data.jumps:
            details[name].append(counted(int(np.count_nonzero(dataset.jumps[:, index])), "jump"))
        if name in study.spec.data.compartments:
            details[name].append(counted(int(np.count_nonzero(dataset.jumps[:, index])), "bolus dose"))
            details[name] += ["infusions"] * bool(
                dataset.infusions.size and dataset.infusions[:, index].any()
            )
    for p in system.parameters:
        details[p.name].append(f"{p.low:g} to {p.high:g} {p.unit or ''}".strip())
        details[p.name] += ["log scale"] * p.log + ["periodic"] * p.periodic
    for name, value in zip(equations.constants, system.constants, strict=True):
        details[name].append(f"{value:g}")
    table = [
        (name, role, ", ".join([*([_column(column)] if column else []), *details[name]]))
        for name, role, column in system.roles
    ]
    widths = [max(len(row[i]) for row in table) for i in (0, 1)]
    return [f"  {name:{widths[0]}}  {role:{widths[1]}}  {rest}" for name, role, rest in table]


def _column(title: str) -> str:
    return title if re.fullmatch(r"column \d+", title) else f'column "{title}"'


def _start(start: Initial, field: bool) -> str:
    if start.formula:
        return f"starts at {show(start.formula)}"
    if start.kind == "measured" or field:
        return "starts from its first frame" if field else "starts as measured"
    bounded = np.isfinite([start.low, start.high]).any()
    return "start estimated" + (f" within {start.low:g} to {start.high:g}" if bounded else "")
