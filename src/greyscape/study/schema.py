"""The keys of a study, with their types and defaults."""

import itertools
import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from greyscape.study import limits
from greyscape.study.errors import guess, listed, quoted


def _column(value: Any) -> str | int:
    if isinstance(value, str) or (type(value) is int and value >= 1):
        return value
    raise ValueError("a column is given by its header in quotes, or by its number from 1.")


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _ends(value: Any) -> tuple[float, float]:
    if isinstance(value, list | tuple) and len(value) == 2:
        ends = [float(end) if end in ("inf", "-inf") else end for end in value]
        if all(isinstance(end, float) or (type(end) is int and abs(end) < 1e300) for end in ends):
            low, high = float(ends[0]), float(ends[1])
            if low < high:
                return low, high
            if low > high:
                raise ValueError(f"the range is reversed. Write [{high:g}, {low:g}].")
            raise ValueError("the range is empty. For a known value, write the number alone.")
    raise ValueError("a range is two numbers, such as [0.1, 2].")


def _initial(value: Any) -> float | str | tuple[float, float]:
    if isinstance(value, list | tuple):
        return _ends(value)
    if isinstance(value, str):
        return value
    if type(value) in (int, float) and abs(value) < 1e300:
        return float(value)
    raise ValueError('a start is a number, a range, "measured", or a formula in quotes.')


FAMILIES = ("normal", "log", "combined", "student", "laplace", "poisson", "negative_binomial")
"""The kinds of noise that a study names."""
COUNTS = ("poisson", "negative_binomial")
_NOISE_KEYS = ("family", "sd", "below", "above")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _family(value: Any) -> str:
    if value not in FAMILIES:
        raise ValueError(
            f"{quoted(value)} is no kind of noise.{guess(value, FAMILIES)}\nThe kinds are "
            f"{listed(FAMILIES)}. "
            'Or give a standard deviation above 0, or { sd = "a column or a formula" }.'
        )
    return str(value)


def _noise(value: Any) -> float | str | dict[str, Any]:
    """A whole number as `sd` is a column's."""
    if not isinstance(value, dict):
        return float(value) if _is_number(value) and value > 0 else _family(value)
    for key in value.keys() - set(_NOISE_KEYS):
        raise ValueError(
            f"{quoted(key)} is not a key here.{guess(key, _NOISE_KEYS)}\nThe keys are {listed(_NOISE_KEYS)}."
        )
    table, family = dict(value), _family(value.get("family", "normal"))
    if "sd" in table:
        table["sd"] = _noise(table["sd"]) if isinstance(table["sd"], float) else _column(table["sd"])
    for key in table.keys() & {"below", "above"}:
        if not _is_number(table[key]) or (family == "log" and table[key] <= 0):
            raise ValueError(f"`{key}` is a number, and under log noise one above 0.")
        table[key] = float(table[key])
    if table.get("below", -math.inf) >= table.get("above", math.inf):
        raise ValueError("`below` must be less than `above`, or every value would be censored.")
    for key in (
        table.keys() - {"family"}
        if family in COUNTS
        else table.keys() & {"sd"}
        if family == "combined"
        else ()
    ):
        raise ValueError(f'"{family}" noise takes no `{key}`. Remove it, or choose another family.')
    return table["sd"] if list(table) == ["sd"] and isinstance(table["sd"], float) else table


def _process(value: Any) -> float | str:
    if value == "estimate" or (_is_number(value) and value > 0):
        return value if isinstance(value, str) else float(value)
    raise ValueError(
        'process noise is "estimate", or its size: above 0, in the unit of the state per root of time.'
    )


def _amount(value: Any) -> float | str:
    if isinstance(value, str) or (_is_number(value) and value >= 0):
        return value if isinstance(value, str) else float(value)
    raise ValueError('give a number from 0, or a parameter or a formula in quotes, as in "tlag".')


def _formula(value: Any) -> float | str:
    if isinstance(value, str) or _is_number(value):
        return value if isinstance(value, str) else float(value)
    raise ValueError('give a number, or a formula in quotes, as in "x + dose".')


def _prior(value: Any) -> dict[str, list[float]]:
    match list(value.items()) if isinstance(value, dict) else None:
        case [(kind, [centre, width])] if _is_number(centre) and _is_number(width):
            if (kind == "normal" and width > 0) or (kind == "lognormal" and centre > 0 and width > 1):
                return {kind: [float(centre), float(width)]}
    raise ValueError(
        "a prior is { normal = [mean, sd] } with an sd above 0, or { lognormal = [median, factor] } with a "
        "median above 0 and a factor above 1."
    )


def _mark(value: Any) -> str | float:
    if isinstance(value, str) or _is_number(value):
        return value if isinstance(value, str) else float(value)
    raise ValueError('a mark for a gap is a number, or text in quotes, as in [-999, "n.d."].')


def _storable(value: Any) -> Any:
    """JSON has no infinity, so the open end of a range is stored as text."""
    return [end if math.isfinite(end) else str(end) for end in value] if isinstance(value, tuple) else value


def _separator(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}.get(value, value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
        raise ValueError('the separator is one character, such as ";", "\\t", or " " for any white space.')
    return value


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[int, Field(strict=True, ge=1, le=10**9)]
Flag = Annotated[bool, Field(strict=True)]
Column = Annotated[Any, PlainValidator(_column)]
Names = Annotated[tuple[str, ...], BeforeValidator(_several)]


class Keys(BaseModel):
    """A table of the study."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        value = cls.longhand(value)
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                homes = [f"[{home}]" for home, table in TABLES.items() if key in table.model_fields]
                homes += ["the top of the file, before any [table]"] * (key in ("title", "equations"))
                hint = f" It belongs under {homes[0]}." if homes else guess(key, cls.model_fields)
                raise ValueError(
                    f"{quoted(key)} is not a key here.{hint}\nThe keys are {listed(cls.model_fields)}."
                )
        return value

    @classmethod
    def longhand(cls, value: Any) -> Any:
        return value


COURSES = ("hold", "linear", "smooth")
"""How an input may run between rows."""


class LongSpec(Keys):
    name: Column
    value: Column


class DataSpec(Keys):
    file: Names = ()
    sheet: Names = ()
    series: Annotated[tuple[Column, ...], BeforeValidator(_several)] = ()
    time: Column | None = None
    time_unit: Literal["s", "min", "h", "d"] | None = None
    step: Positive | None = None
    columns: dict[str, Column] = {}
    hidden: Names = ()
    where: str | None = None
    hold: Names = ()
    linear: Names = ()
    smooth: Names = ()
    missing: Annotated[tuple[Annotated[Any, PlainValidator(_mark)], ...], BeforeValidator(_several)] = ()
    jumps: dict[str, Column] = {}
    layout: Annotated[Literal["nonmem"], BeforeValidator(_lower)] | None = None
    compartments: Names = ()
    observed: dict[str, Annotated[int, Field(strict=True)]] = {}
    steady_doses: Annotated[int, Field(strict=True, ge=2, le=10_000)] | None = None
    start: Number | None = None
    settle: Flag = False
    long: LongSpec | None = None
    header: Flag = True
    skip: Annotated[int, Field(strict=True, ge=0, le=limits.ROWS)] = 0
    separator: Annotated[str, AfterValidator(_separator)] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.time is not None and self.step is not None:
            raise ValueError("`time` and `step` both give the time. Keep one.")
        for one, other in itertools.combinations(COURSES, 2):
            for name in set(getattr(self, one)) & set(getattr(self, other)):
                raise ValueError(f"{quoted(name)} is under both `{one}` and `{other}`. Keep one.")
        for name in set(self.hidden) & set(self.columns):
            raise ValueError(f"{quoted(name)} is under both `hidden` and `columns`. Keep one.")
        return self

    def course(self, name: str) -> str | None:
        """Which of `COURSES` an input takes, if the study says."""
        return next((key for key in COURSES if name in getattr(self, key)), None)

    def interpolates(self, name: str) -> bool:
        return name in self.linear or name in self.smooth


class ParameterSpec(Keys):
    range: Annotated[Any, PlainValidator(_ends)] | None = None
    value: Number | None = None
    scale: Literal["linear", "log"] | None = None
    per: Column | None = None
    varies: Column | None = None
    unit: str | None = None
    periodic: Flag = False
    tolerance: Positive | None = None
    guess: Number | None = None
    prior: Annotated[Any, PlainValidator(_prior)] | None = None

    @classmethod
    def longhand(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return value
        return {"range": value} if isinstance(value, list | tuple) else {"value": value}

    @property
    def group(self) -> str | int | None:
        """What tells apart the groups that have values of their own, if any do."""
        return self.per or self.varies

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.range is None) == (self.value is None):
            raise ValueError("give either a `range` to fit within, such as [0.1, 2], or a known `value`.")
        if self.range is None:
            if (
                self.scale
                or self.group
                or self.periodic
                or self.tolerance
                or self.prior
                or self.guess is not None
            ):
                raise ValueError("a known value takes only a `unit`. To fit it, give a `range` instead.")
        elif self.per and self.varies:
            raise ValueError(
                "`per` fits each group alone, and `varies` draws it from a population. Keep one."
            )
        elif self.varies == "window":
            raise ValueError('windows are no population. Write per = "window", or vary it by "series".')
        elif not math.isfinite(self.range[1] - self.range[0]):
            raise ValueError("the range is also the prior, so it must be finite. Give wide, finite ends.")
        elif self.scale == "log" and (self.range[0] <= 0 or self.periodic):
            raise ValueError('scale = "log" needs a range above 0 that is not periodic. Use "linear".')
        elif self.prior and (self.periodic or ("lognormal" in self.prior and self.range[0] <= 0)):
            raise ValueError(
                "a lognormal prior needs a range above 0, and a periodic parameter takes no prior."
            )
        elif self.guess is not None and not self.range[0] <= self.guess <= self.range[1]:
            raise ValueError(
                f"the guess, {self.guess:g}, is outside the range. Widen the range, or change it."
            )
        return self


class DoseSpec(Keys):
    lag: Annotated[Any, PlainValidator(_amount)] | None = None
    fraction: Annotated[Any, PlainValidator(_amount)] | None = None


class EventSpec(Keys):
    when: str
    set: Annotated[dict[str, Annotated[Any, PlainValidator(_formula)]], Field(min_length=1)]


class PopulationSpec(Keys):
    correlated: Names = ()
    codes: Annotated[Names, Field(max_length=limits.CODES)] = ()


class AnalysisSpec(Keys):
    estimate_with: str = "auto"
    explain: Flag = True
    candidates: Annotated[Names, Field(max_length=limits.CANDIDATES)] = ()
    reactions: Annotated[Names, Field(max_length=limits.NETS)] = ()
    suspects: Names = ()
    level: Annotated[Number, Field(gt=0, lt=1)] = 0.9
    allowance: Annotated[Number, Field(ge=1, le=1e6)] = 4
    weights: dict[str, Annotated[Number, Field(ge=0)]] = {}


class SplitSpec(Keys):
    validation: Annotated[Number, Field(ge=0, lt=1)] = 0.2
    confirm: Annotated[Number, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation + self.confirm >= 1:
            raise ValueError("`validation` and `confirm` leave nothing to fit. Keep their sum below 1.")
        return self


class WindowsSpec(Keys):
    length: Count
    stride: Count | None = None


class GridSpec(Keys):
    spacing: Annotated[tuple[Positive, ...], BeforeValidator(_several), Field(min_length=1, max_length=3)]
    order: Literal[2, 4] = 2
    boundary: Literal["neumann", "periodic", "dirichlet"] = "neumann"


class PenaltySpec(Keys):
    regularizer: str
    weight: Annotated[Number, Field(ge=0)]
    transductive: Flag = False


class FitSpec(Keys):
    nets: Flag = True
    adapt: Literal["auto", "learned", "exact", "refit", "none"] = "auto"
    penalty: PenaltySpec | None = None
    latent: Annotated[int, Field(strict=True, ge=0, le=1024)] = 0
    solver: Literal["auto", "rk4", "adaptive", "stiff"] = "auto"
    starts: Annotated[int, Field(strict=True, ge=1, le=limits.STARTS)] | None = None
    width: Annotated[int, Field(strict=True, ge=1, le=4096)] | None = None
    depth: Annotated[int, Field(strict=True, ge=1, le=32)] | None = None
    activation: Literal["tanh", "softplus", "silu", "gelu", "relu", "leaky_relu"] | None = None
    epochs: Count | None = None
    batch: Count | None = None
    learning_rate: Positive | None = None
    minutes: Positive | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.adapt in ("exact", "refit") and self.penalty:
            raise ValueError(f'`penalty` does not go with adapt = "{self.adapt}". Use "learned" or "none".')
        if not self.nets and (self.adapt != "auto" or self.penalty or self.latent):
            raise ValueError(
                "`adapt`, `penalty` and `latent` are about the nets. Remove them, or nets = false."
            )
        return self


class Spec(Keys):
    """Everything that a study file can say."""

    title: str = ""
    equations: Annotated[str, Field(max_length=limits.STUDY_BYTES)] = ""
    data: DataSpec = DataSpec.model_construct()
    parameters: Annotated[dict[str, ParameterSpec], Field(max_length=limits.PARAMETERS)] = {}
    initial: dict[str, Annotated[Any, PlainValidator(_initial), PlainSerializer(_storable)]] = {}
    noise: dict[str, Annotated[Any, PlainValidator(_noise)]] = {}
    process: dict[str, Annotated[Any, PlainValidator(_process)]] = {}
    doses: dict[str, DoseSpec] = {}
    events: Annotated[tuple[EventSpec, ...], BeforeValidator(_several), Field(max_length=limits.EVENTS)] = ()
    population: PopulationSpec = PopulationSpec.model_construct()
    regularizers: Annotated[dict[str, str], Field(max_length=limits.EQUATIONS)] = {}
    analysis: AnalysisSpec = AnalysisSpec.model_construct()
    split: SplitSpec = SplitSpec.model_construct()
    windows: WindowsSpec | None = None
    grid: GridSpec | None = None
    fit: FitSpec = FitSpec.model_construct()

    @property
    def belief(self) -> str:
        """The regularizer that decides what neither the data nor an explanation does."""
        named = self.analysis.estimate_with
        return "norm" if named == "auto" and named not in self.regularizers else named


TABLES: dict[str, type[Keys]] = {
    "data": DataSpec,
    "population": PopulationSpec,
    "analysis": AnalysisSpec,
    "split": SplitSpec,
    "windows": WindowsSpec,
    "grid": GridSpec,
    "fit": FitSpec,
}
