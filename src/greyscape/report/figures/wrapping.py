"""Figures as Plotly's own objects, for Python users. Making one is slow, so each is made when asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from greyscape.report.figures.style import Figure
from greyscape.study.errors import guess, listed

if TYPE_CHECKING:
    import plotly.graph_objects as go

MIME_TYPE = "application/vnd.plotly.v1+json"


def wrapped(figure: Figure) -> go.Figure:
    import plotly.graph_objects as go

    return go.Figure(figure)


@dataclass(frozen=True, eq=False, repr=False)
class Figures(Mapping[str, "go.Figure"]):
    """Each look-up gives a new figure, which is the caller's to change."""

    _figures: dict[str, Figure]

    def __getitem__(self, name: str) -> go.Figure:
        if name not in self._figures:
            raise KeyError(f"There is no figure {name}.{guess(name, self._figures)}")
        return wrapped(self._figures[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return f"Figures({listed(map(repr, self._figures), 60)})"
