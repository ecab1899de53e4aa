"""The equations and the page of a fit of the theory alone."""

import pytest

import greyscape as gs
from greyscape.report.equations import as_fitted
from greyscape.study.linking import link
from tests.store import kinds


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a*x", "a*x"),
        ("a*x*exp(net(x))", "a*x"),
        ("x^2*net(x) - a*x", "-(a*x)"),
        ("a*x/(1 + net(x)) - net(x)/x", "a*x"),
        ("a*softplus(net(x))", "a*softplus(0)"),
    ],
)
def test_the_equations_have_each_net_at_zero(written, shown):
    system = link(kinds.study("regression", equations=f"y = {written}"), {"x": "x", "y": "y"})
    assert as_fitted(system, nets=False) == [f"y = {shown}"]


@pytest.mark.parametrize("kind", ["regression", "ode", "field"])
def test_the_page_draws_the_theory_alone(kind, tmp_path, opened):
    result = gs.run(kinds.study(kind, fit={"nets": False}), tmp_path)
    page = opened(tmp_path / "report.html")
    assert page.locator("nav a").all_inner_texts() == ["Verdicts", "Fits", "Record"]
    assert page.locator(".js-plotly-plot").count() == page.locator(".plot").count() > 1
    assert "net(" not in page.inner_text("#equations")
    assert f"{result.to_dict()['statistics']['theory']['aic']:.1f}" in page.inner_text("#statistics")
