"""All the exhibits of a result. Each is computed once, and handed on when a regularizer is explored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from greyscape.analysis import placing
from greyscape.analysis.choosing import choice, part
from greyscape.analysis.entries import judged
from greyscape.analysis.estimates import NORM, Estimate, minima_of, surface_of
from greyscape.analysis.exhibits.atlas import atlas, maps
from greyscape.analysis.exhibits.correction import correction
from greyscape.analysis.exhibits.curves import chosen_series, curves
from greyscape.analysis.exhibits.frames import frames
from greyscape.analysis.exhibits.predictive import predictive_check
from greyscape.analysis.regularizers import describe_minima
from greyscape.analysis.surface import Surface
from greyscape.fitting.fit import Fit
from greyscape.study.expressions import Expr
from greyscape.study.printing import show
from greyscape.study.regularizers import parse_regularizer

MOST_EXPLORED, MOST_PLACED = 10, 3
"""Only the newest explorations are drawn. Those of other rows each need grids of their own."""
_MAP = "map "


def _key(name: str, entry: dict[str, Any]) -> str:
    return _MAP + repr((name, entry["formula"], entry.get("on")))


def explained_values(results: dict[str, Any]) -> dict[str, float]:
    """Of the parameters whose estimates are the best explanation's; with `per`, the common value."""
    names = (
        key.partition("[")[0] for key, own in judged(results).items() if own["decided_by"] == "explanation"
    )
    return {name: results["explanations"][0]["at"][name] for name in names}


@dataclass(frozen=True, eq=False)
class Gallery:
    fit: Fit
    kept: dict[str, Any] = field(default_factory=dict)
    """What has been computed, as plain data."""
    placed: dict[str, Surface] = field(default_factory=dict)
    """Explorations of other rows that are yet to be drawn. Their data are never read again."""

    def with_placed(self, name: str, entry: dict[str, Any], surface: Surface) -> Gallery:
        key = _key(name, entry)
        kept = {other: value for other, value in self.kept.items() if other != key}
        return Gallery(self.fit, kept, self.placed | {key: surface})

    def _once(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.kept:
            self.kept[key] = compute()
        return self.kept[key]

    def _tree(self, formula: str) -> Expr:
        return parse_regularizer(formula, self.fit.context.system)

    def _estimate(self) -> Estimate | None:
        """None with no nets."""
        fit = self.fit
        return Estimate(fit, self._tree(fit.context.spec.belief)) if fit.adapt else None

    def correction(self, results: dict[str, Any]) -> dict[str, Any]:
        if not (estimate := self._estimate()):
            return {"panels": [], "of": 0}
        return self._once(
            "correction", lambda: correction(estimate, results["missing"]["terms"], explained_values(results))
        )

    def curves(self) -> dict[str, Any] | None:
        return None if self.fit.context.data.grid else self._once("curves", lambda: curves(self.fit))

    def predictive(self, results: dict[str, Any]) -> list[dict[str, Any]]:
        """Of the model that gives the estimates."""

        def compute() -> list[dict[str, Any]]:
            using = "hybrid" if self.fit.adapt and results["missing"]["detected"] else "theory"
            if explained_values(results):
                using = "explanation" if results["explanations"][0]["kinds"] else "theory"
            fit, using, _ = choice(self.fit, using, self.fit.context)
            return predictive_check(part(fit, using))

        return self._once("predictive", compute) if results.get("population") else []

    def frames(self) -> dict[str, Any] | None:
        fit = self.fit
        return self._once("frames", lambda: frames(fit, self._estimate())) if fit.context.data.grid else None

    def _own(self, results: dict[str, Any]) -> list[dict[str, Any]]:
        fit, entries = self.fit, results["regularizers"]
        at = entries[results["run"]["belief"]]["minima"][0]["at"]
        if fit.adapt == "none":
            at = dict(zip(at, fit.context.space.values(fit.adaptation.centre).tolist(), strict=True))
        shared = self._once("atlas", lambda: atlas(surface_of(fit, NORM), fit.directions, at))
        names = [name for name, _, _ in fit.context.system.regularizers if name in entries]
        names += [name for name, e in entries.items() if name not in names and "on" not in e][-MOST_EXPLORED:]
        own = {name: entries[name] for name in names}
        due = {_key(name, e): self._tree(e["formula"]) for name, e in own.items()}
        due = {key: tree for key, tree in due.items() if key not in self.kept}
        drawn = maps(shared, [surface_of(fit, tree) for tree in due.values()])
        for (key, tree), values in zip(due.items(), drawn, strict=True):
            self.kept[key] = {"values": values, "written_out": show(tree)}
        return [
            entry | self.kept[_key(name, entry)] | {"name": name, "atlas": shared, "on": None}
            for name, entry in own.items()
        ]

    def _alone(self, surface: Surface, minima: list[dict[str, Any]]) -> dict[str, Any]:
        own = atlas(surface, self.fit.directions, minima[0]["at"])
        return {"atlas": own, "values": maps(own, [surface])[0], "minima": minima}

    def _placed(self, name: str, entry: dict[str, Any]) -> dict[str, Any] | None:
        """None if its data were in a file or in memory, and what was drawn of them is lost."""
        fit, key, surface = self.fit, _key(name, entry), self.placed.get(_key(name, entry))
        if key not in self.kept:
            if surface is None and not placing.names_a_part(fit, entry["on"]):
                return None
            surface = surface or surface_of(
                fit, self._tree(entry["formula"]), placing.on_part(fit, entry["on"])
            )
            minima = entry.get("minima") or describe_minima(fit.context, minima_of(surface, fit.directions))
            self.kept[key] = self._alone(surface, minima)
        return entry | self.kept[key] | {"name": name}

    def landscapes(self, results: dict[str, Any]) -> list[dict[str, Any]]:
        """Each regularizer's entry of the results, with its `name`, its `atlas` and its `values` on that."""
        context, entries = self.fit.context, results["regularizers"]
        if not (self.fit.adapt and context.space.count):
            return []
        placed = dict([item for item in entries.items() if "on" in item[1]][-MOST_PLACED:])
        if any(parameter.per == "window" for parameter in context.system.parameters):
            on = "window:1" if context.spec.windows else context.data.labels[chosen_series(self.fit, 1)[0]]
            belief = results["run"]["belief"]
            placed = {f"{belief} on {on}": {"formula": entries[belief]["formula"], "on": on}} | placed
        others = [found for name, entry in placed.items() if (found := self._placed(name, entry))]
        drawn = self._own(results) + others
        wanted = {_key(found["name"], found) for found in drawn}
        for key in [key for key in self.kept if key.startswith(_MAP) and key not in wanted]:
            del self.kept[key]
        return drawn
