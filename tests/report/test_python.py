"""The figures from Python, and what notebooks show."""

import json
import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import greyscape as gs
from greyscape.report.study_text import study_text


@pytest.mark.parametrize(
    ("study", "kinds"),
    [("subjects", {"data"}), ("field", {"frames"})],
)
def test_plotly_accepts_every_figure(study, kinds, request):
    figures = request.getfixturevalue(study).result.figures
    one_of_each = {(name.split("/")[0], name[-1]): name for name in figures}
    assert {kind for kind, _ in one_of_each} == {
        "estimate",
        "waterfall",
        "landscape",
        "error",
        "split",
        "correction",
    } | kinds
    assert all(figures[name].data for name in one_of_each.values())


def test_a_wrong_name_gets_the_nearest(regression):
    with pytest.raises(KeyError, match="Did you mean `landscape/norm/a, c`"):
        regression.result.figures["landscape/norm/a,c"]


def test_a_landscape_plots_its_values_beside_the_error(regression):
    land = regression.result.fit.landscape("(a - 0.5)^2 + 3*(c - 1)^2 + 0.01")
    heat, *others = land.plot("c", "a", log=True).data
    c, a = np.meshgrid(heat.x, heat.y)
    assert_allclose(10 ** np.array(heat.z), (a - 0.5) ** 2 + 3 * (c - 1) ** 2 + 0.01, rtol=1e-3)
    by_role = {trace.meta: trace for trace in others}
    assert_allclose([by_role["minima"].x, by_role["minima"].y], [[1], [0.5]], atol=1e-3)
    assert_allclose(by_role["error"].customdata, 100 * 0.1 / regression.table.y.std(), rtol=0.15)
    bundle = json.loads(json.dumps(land._repr_mimebundle_(include=None), allow_nan=False))
    assert bundle["application/vnd.plotly.v1+json"]["layout"]["xaxis"]["title"]["text"] == "a"


def test_a_notebook_shows_a_result_with_no_script(subjects):
    html = subjects.result._repr_html_()
    assert "<script" not in html
    assert "<img" not in html
    assert "k[&lt;/script&gt;]" in html


def test_the_study_on_the_page_reads_back_as_the_same(pendulum, subjects):
    for result in (pendulum.result, subjects.result):
        spec = result.fit.study.spec
        assert gs.Study(**tomllib.loads(study_text(spec))).spec == spec
