"""Filling in the templates. Whatever is put into one is escaped."""

import functools
from importlib.resources import files
from typing import Any

import jinja2

from greyscape.analysis.entries import judged
from greyscape.report import answer, captions, population, reactions, rounding, wording


def _asset(path: str, package: str = "greyscape.report") -> str:
    return files(package).joinpath(path).read_text("utf-8")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("greyscape.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names: dict[str, Any] = environment.globals
    names.update(
        asset=_asset,
        judged=judged,
        population=population,
        reactions=reactions,
        answers=answer,
        captions=captions,
        rounding=rounding,
        wording=wording,
    )
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
