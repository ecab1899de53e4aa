"""What a real browser draws, against results.json, the data, and closed forms."""

import base64
import io
import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import greyscape as gs
from greyscape.cli.commands import app
from greyscape.report.sweeps import sweep_page

SETTLE = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def traces(page, selector):
    """Those now drawn, by role or else by name."""
    page.evaluate(SETTLE)
    data = page.eval_on_selector(selector, "(plot) => JSON.stringify(plot.data)")
    return {trace.get("meta") or trace.get("name"): trace for trace in json.loads(data)}


def named(page, name):
    return traces(page, f'[data-figure="{name}"]')


def click_at(page, plot, across, up):
    """At these shares of the plotting area."""
    area = page.locator(f"{plot} .nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.click(box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"])
    page.wait_for_selector("#back")


def check_first_screen(page, results):
    for name, entry in results["parameters"].items():
        drawn = named(page, f"estimate/{name}")
        assert [min(drawn["allowed"]["x"]), max(drawn["allowed"]["x"])] == entry["allowed"]
        assert drawn["theory alone"]["x"] == [entry["theory_only"]["estimate"]]
        for belief, own in entry["by_regularizer"].items():
            (mark,) = (trace for label, trace in drawn.items() if label.split(" (")[0] == belief)
            assert mark["x"] == [own["estimate"]]
            if own["interval"]:
                ends = np.array([-mark["error_x"]["arrayminus"][0], mark["error_x"]["array"][0]])
                assert_allclose(own["estimate"] + ends, own["interval"])
        card = page.locator(".verdict", has=page.locator(f'[data-parameter="{name}"]'))
        assert card.locator(f".chip.{entry['verdict']}").count() == 1
        assert entry["next_step"].replace("`", "") in card.inner_text()
    assert (page.inner_text("#missing .answer") == "Yes") == results["missing"]["detected"]
    assert results["predict_with"] in page.inner_text("#forecast .answer")


def check_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    narrow = "() => [...document.querySelectorAll('.main-svg')].every((svg) => svg.clientWidth < 360)"
    page.wait_for_function(narrow, polling=100)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_regressions_landscapes_and_splits_are_the_closed_forms(regression, opened):
    page, x = opened(regression.folder / "report.html"), regression.table.x.to_numpy()
    check_first_screen(page, regression.results)
    heat = traces(page, "#landscape")["values"]
    theory = np.array(heat["x"])[:, None] * np.sin(x + np.array(heat["y"])[:, None, None])
    assert_allclose(heat["z"], np.mean((np.sin(x) + np.cos(x) - theory) ** 2, axis=-1), rtol=0.05, atol=0.02)
    page.check("#log")
    assert_allclose(traces(page, "#landscape")["values"]["z"], np.log10(heat["z"]))

    before = traces(page, "#splits .plot")
    click_at(page, "#landscape", 0.25, 0.75)
    mark, after = traces(page, "#landscape")["pick"], traces(page, "#splits .plot")
    assert_allclose([*mark["x"], *mark["y"]], [0.5, np.pi / 2], atol=0.11)
    assert_allclose(after["theory"]["y"], mark["x"][0] * np.sin(np.sort(x) + mark["y"][0]), atol=1e-3)
    assert_allclose(np.add(after["theory"]["y"], after["correction"]["y"]), before["sum"]["y"], atol=1e-3)
    click_at(page, "#error", 0.75, 0.25)
    mark = traces(page, "#error")["pick"]
    assert_allclose([*mark["x"], *mark["y"]], [1.5, -np.pi / 2], atol=0.11)
    page.click("#back")
    assert traces(page, "#splits .plot")["theory"]["y"] == before["theory"]["y"]

    page.click("#beliefs >> text='balanced'")
    minima = [m["at"] for m in regression.results["regularizers"]["balanced"]["minima"] if m["isolated"]]
    stars = traces(page, "#landscape")["minima"]
    assert len(minima) == 2
    assert [{"a": a, "c": c} for a, c in zip(stars["x"], stars["y"], strict=True)] == minima
    page.click("#beliefs >> text='corr'")
    valley = regression.results["regularizers"]["corr"]["minima"][0]["valley"]
    assert traces(page, "#landscape")["valley"]["x"] == [at["a"] for at in valley]
    assert "valley" in page.inner_text("#meaning")
    check_fits_a_phone(page)


def test_a_mix_is_the_weighted_sum_and_its_command_finds_the_same_minimum(regression, opened, tmp_path):
    folder = shutil.copytree(regression.folder, tmp_path / "it's out")
    page, maps = opened(folder / "report.html"), {}
    for name in ("norm", "balanced_no_shift"):
        page.click(f"#beliefs >> text='{name}'")
        maps[name] = np.array(traces(page, "#landscape")["values"]["z"])
    page.click("#beliefs [value=mix]")
    for slider, power in zip(page.locator("#mixer input").all(), ("-10", "-41", "-41", "10"), strict=True):
        slider.fill(power)
    drawn = traces(page, "#landscape")
    assert_allclose(drawn["values"]["z"], 0.1 * maps["norm"] + 10 * maps["balanced_no_shift"])
    page.click("#copy")
    app(shlex.split(page.evaluate("String(getSelection())"))[1:], standalone_mode=False)
    at = json.loads((folder / "results.json").read_text())["regularizers"]["mix"]["minima"][0]["at"]
    assert_allclose([*drawn["minima"]["x"], *drawn["minima"]["y"]], [at["a"], at["c"]], atol=0.11)

    exact = gs.load_result(folder).figures["landscape/mix/a, c"].data[0]
    assert_allclose(exact.z, drawn["values"]["z"], rtol=1e-3)
    assert "<code>mix = 0.1*norm + 10*(corr + normdif + c^2)" in (folder / "report.html").read_text("utf-8")


def test_an_ode_shows_its_missing_term_and_each_series(pendulum, opened):
    page, results = opened(pendulum.folder / "report.html"), pendulum.results
    check_first_screen(page, results)
    formula = results["missing"]["terms"]["v"][0]["formula"]
    assert f"as simple as {formula} in dv/dt" in page.inner_text("#answer")
    marks, w2 = traces(page, "#landscape"), results["parameters"]["w2"]
    assert marks["explanations"]["x"] == [own["at"]["w2"] for own in results["explanations"]]
    assert marks["estimate"]["x"][0] == pytest.approx(w2["estimate"])
    assert named(page, "estimate/w2")["likely"]["x"][:2] == w2["likely"]
    drawn = named(page, "correction/v/v")
    for name, tolerance in (("correction", 0.04), (formula, 0.005)):
        assert_allclose(drawn[name]["y"], -0.2 * np.array(drawn[name]["x"]), atol=tolerance)

    page.check("#log")
    assert page.eval_on_selector("#landscape", "(plot) => plot.layout.yaxis.type") == "log"
    start = traces(page, "#splits .plot")["theory"]["y"]
    page.locator("#pickers input").first.press("End")
    scaled = np.array(start) * 2 / w2["by_regularizer"]["norm"]["estimate"]
    assert_allclose(traces(page, "#splits .plot")["theory"]["y"], scaled, atol=2e-3)
    click_at(page, "#landscape", 1 / 3, 0.5)
    assert traces(page, "#landscape")["pick"]["x"] == pytest.approx([1, 1], abs=0.01)

    w2, held = results["parameters"]["w2"]["theory_only"]["estimate"], 0
    for label in page.eval_on_selector_all("#series option", "(options) => options.map((o) => o.value)"):
        page.select_option("#series", label)
        drawn, rows = named(page, f"data/x/{label}"), pendulum.table[pendulum.table.swing == int(label)]
        held += len(drawn.get("held out", {"x": []})["x"])
        assert_allclose((drawn.get("data") or drawn["held out"])["y"], rows.x, atol=1e-4)
        assert_allclose(drawn["hybrid"]["y"], rows.x, atol=0.05)
        first = [results["initial"][f"{key}[{label}]"]["theory_only"]["estimate"] for key in "xv"]
        swing = solve_ivp(lambda _, s: [s[1], -w2 * np.sin(s[0])], (0, 20), first, t_eval=rows.t, rtol=1e-8)
        assert_allclose(drawn["theory alone"]["y"], swing.y[0], atol=0.02)
        assert_allclose(drawn["data − theory alone"]["y"], rows.x - swing.y[0], atol=0.02)
    assert held == results["data"]["validation_rows"]


def test_twelve_subjects_keep_their_text_and_say_what_the_data_decide(subjects, opened):
    page, entries = opened(subjects.folder / "report.html"), subjects.results["parameters"]
    assert page.text_content("h1") == subjects.title
    assert page.locator("img, main b:text-is('b'), main i:text-is('c')").count() == 0
    ticks = page.locator('[data-figure="estimate/k"] .xtick').all_text_contents()
    assert sorted(ticks) == sorted(subjects.labels)
    assert named(page, "estimate/k")["hybrid"]["y"] == [entries[f"k[{tick}]"]["estimate"] for tick in ticks]
    assert page.text_content("#curves .ytitle") == f"c: {subjects.column}"
    page.select_option("#series", "</script>")
    rows = subjects.table[subjects.table.who == "</script>"]
    assert_allclose(named(page, "data/c/</script>")["hybrid"]["y"], rows[subjects.column], atol=0.08)

    assert "The data decide A and k" in page.inner_text("#decides")
    drawn = traces(page, "#landscape")
    assert drawn["minima"]["x"] == []
    row, column = np.argwhere(np.isnan(np.array(drawn["worse"]["z"], float))).T
    assert_allclose(np.array(drawn["worse"]["x"])[column], 5, rtol=0.02)
    assert_allclose(np.array(drawn["worse"]["y"])[row], 0.55, rtol=0.02)
    page.select_option("#pair", label="A, b")
    clear = np.isnan(np.array(traces(page, "#landscape")["worse"]["z"], float))
    assert clear.all(axis=0).sum() == clear.any(axis=0).sum() == 1  # any baseline, but one amplitude
    assert "only some changes of A and b" in page.inner_text("#decides")

    text = base64.b64decode(page.get_attribute(".download", "href").partition("base64,")[2]).decode()
    assert text == (subjects.folder / "parameters.csv").read_text("utf-8")
    assert set(pd.read_csv(io.StringIO(text)).unit.dropna()) == {"'=1<br>h"}
    check_fits_a_phone(page)


def test_a_fields_frames_follow_the_time_slider(field, opened):
    page = opened(field.folder / "report.html")
    check_first_screen(page, field.results)
    assert page.inner_text("#beliefs [aria-pressed=true]") == "spatial"
    assert "norm and corr miss the allowed range" in page.inner_text(".parameter")
    for frame in (1, 4):
        page.locator("#time").fill(str(frame))
        shown = {
            panel: np.array(named(page, f"frames/u/{panel}")[None]["z"])
            for panel in ("data", "theory", "hybrid", "residual", "correction")
        }
        u = field.u[0, frame]
        assert float(page.inner_text("#time + output")) == pytest.approx(field.t[frame])
        assert_allclose(shown["data"], u, atol=1e-4)
        assert_allclose(shown["hybrid"], u, atol=0.01)
        assert_allclose(shown["residual"], u - shown["hybrid"], atol=2e-4)
        assert_allclose(shown["correction"], u * (1 - u), atol=0.02)
        assert shown["theory"].mean() == pytest.approx(field.u[0, 0].mean(), abs=1e-3)  # it only diffuses
    check_fits_a_phone(page)


def test_a_sweeps_page_draws_each_seed(opened, tmp_path):
    table = pd.DataFrame({"k": ["<b>x</b>", "<b>x</b>", "y", "y"], "seed": [0, 1, 0, 1], "parameter": "g"})
    table = table.assign(estimate=[9, 10, np.nan, 8], low=[8, 9.5, np.nan, 6], high=11.0, verdict="stable")
    table = table.assign(allowed_low=0.0, allowed_high=5.0, tolerance=0.2, negligible=False)
    table = table.assign(likely_low=1.0, likely_high=4.0)
    (tmp_path / "sweep.html").write_text(sweep_page(table, ["k"]), "utf-8")
    page = opened(tmp_path / "sweep.html")
    drawn = named(page, "g")["estimate"]
    assert (drawn["y"], drawn["error_y"]["arrayminus"]) == ([9, 10, None, 8], [1, 0.5, 0, 2])
    assert np.round(drawn["x"]).tolist() == [0, 0, 1, 1]
    assert page.locator(".xtick").all_text_contents() == ["<b>x</b>", "y"]
