"""What is computed for the figures: its size, its accuracy, and its reuse."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import greyscape as gs
from greyscape.analysis.exhibits import gallery, split
from greyscape.analysis.exhibits.lists import compact
from greyscape.api.runs import update


@pytest.mark.quick
def test_compact_keeps_the_digits_of_what_varies():
    assert compact([1.23456789, np.nan, -np.inf, 0, 9.87654321e-7]) == [1.2346, None, None, 0, 9.8765e-7]
    seconds = 1.7e9 + np.array([0, 0.125, 1])
    assert compact(seconds) == seconds.tolist()


def test_a_split_is_right_or_absent_however_few_shapes_there_is_room_for(monkeypatch):
    waves = np.sin(np.linspace(1, 30, 200)[:, None] * np.linspace(0, 3, 80))
    table = np.r_[np.outer(np.logspace(-9, 9, 3000), waves[0]), waves, np.full((1, 80), np.nan)]
    for room, absent in ((10**6, range(1, 2)), (10**4, range(100, 202))):
        monkeypatch.setattr(split, "MOST_WEIGHTS", room)
        weights, shapes = split._factored(table)
        assert weights.count(None) in absent
        for own, row in zip(weights, table, strict=True):
            assert own is None or np.abs(own @ shapes - row).max() < 0.011 * np.abs(row).max()


def test_the_band_is_that_of_a_smooth_fit_to_this_noise(regression):
    """With noise of 0.1 in 80 rows, it lies between a constant's band and a single measurement's."""
    _, band, curve = regression.result.figures["correction/y/x"].data[:3]
    half = np.array(curve.y) - band.y[: len(curve.y)]
    assert 1.645 * 0.1 / np.sqrt(80) < np.median(half) < 1.645 * 0.1 / 2


@pytest.fixture
def folder(regression, tmp_path):
    return shutil.copytree(regression.folder, tmp_path / "out")


def test_a_later_report_reuses_the_pages_exhibits_unless_they_were_changed(folder, monkeypatch):
    path, calls = folder / "report.html", []
    page, curves = path.read_text("utf-8"), gallery.curves
    monkeypatch.setattr(gallery, "curves", lambda fit: calls.append(fit) or curves(fit))
    assert gs.load_result(folder).to_html() == page
    assert not calls
    path.write_text(page.replace('"held":[', '"held":[7,'), "utf-8")
    assert '"held":[7,' not in gs.load_result(folder).to_html()
    assert len(calls) == 1


def test_a_landscape_of_another_file_outlives_the_file(folder, tmp_path):
    x, other = np.linspace(0, 1, 80), tmp_path / "other.csv"
    other.write_text("x\n" + "\n".join(map(str, x)))
    update(gs.load_result(folder).explore("there", "norm_theory", on=other), folder)
    other.unlink()
    heat = gs.load_result(folder).figures["landscape/there/a, c"].data[0]
    theory = np.array(heat.x)[:, None] * np.sin(x + np.array(heat.y)[:, None, None])
    assert_allclose(heat.z, np.mean(theory**2, axis=-1), rtol=1e-3, atol=1e-6)
    (folder / "report.html").unlink()
    assert "It is not drawn above." in gs.load_result(folder).to_html()


@pytest.mark.slow
def test_twenty_parameters_give_a_small_page_with_each_in_a_slice():
    rng = np.random.default_rng(0)
    columns = {f"x{k}": rng.normal(size=200) for k in range(20)}
    study = gs.Study(
        equations="y = " + " + ".join(f"b{k}*x{k}" for k in range(20)),
        parameters={f"b{k}": (0, 3) for k in range(20)},
        data=columns | {"y": sum(columns.values()) + rng.normal(0, 0.1, 200)},
        split={"validation": 0},
    )
    result = gs.analyse(gs.fit(study))
    page = result.to_html()
    assert len(page.encode()) < 10e6
    pairs = [name.split("/")[2].split(", ") for name in result.figures if name.startswith("landscape/norm/")]
    assert {name for pair in pairs for name in pair} == set(study.spec.parameters)
    assert f"{len(pairs)} of the 190 pairs are drawn" in page


def suggestion(result, key, formula, **parameters):
    """The lines of a correction's first panel, had this formula been the one suggested."""
    results = result.to_dict()
    results["missing"]["terms"] = {key: [{"formula": formula, "score": 0.0, "parameters": parameters}]}
    return gallery.Gallery(result.fit.core).correction(results)["panels"][0]


def test_a_formula_is_drawn_with_the_effect_of_its_own_parameters(field):
    """Less diffusion in the theory, and the rest of it in the term, come to the same."""
    D = field.results["parameters"]["D"]["estimate"]
    panel = suggestion(field.result, "u", f"u*(1 - u) + ({D} - D)*laplacian(u) + 0*t", D=0.1)
    (line,), u = panel["formulas"].values(), np.array(panel["knots"])
    assert_allclose(line, u * (1 - u), atol=1e-3)


def test_a_formula_in_a_defined_name_is_drawn_where_that_name_acts():
    x = np.linspace(0, 2, 40)
    study = gs.Study(
        equations="rate = k*x\ny = gain*rate",
        parameters={"k": (0.5, 2), "gain": 3},
        data={"x": x, "y": 3 * (x + 0.2 * x**2) + np.random.default_rng(0).normal(0, 0.01, 40)},
        analysis={"explain": False},
    )
    panel = suggestion(gs.analyse(gs.fit(study)), "rate", "0.2*rate^2", k=1.0)
    assert_allclose(panel["formulas"]["0.2*rate^2 in rate"], panel["curve"], atol=0.03)
