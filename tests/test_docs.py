"""The reference pages run, and name all that there is."""

import re
from pathlib import Path

import numpy as np
import pytest
import typer

from greyscape.cli.commands import app
from greyscape.study import limits, schema

DOCS = Path(__file__).parent.parent / "docs"


def text(*pages):
    return "".join((DOCS / f"{page}.md").read_text("utf-8") for page in pages)


def run(page, **names):
    for block in re.findall(r"```python\n(.*?)```", text(page), re.DOTALL):
        exec(block, names)
    return names


@pytest.fixture(scope="module")
def python_page(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("docs"))
        return run("python") | {"folder": folder}


def test_the_python_examples_find_the_truth(python_page):
    gs, kepler = python_page["gs"], python_page["kepler"]
    assert python_page["land"].estimate["a"] == pytest.approx(2, abs=0.15)
    assert python_page["fit"].landscape(python_page["absolute"]).estimate["a"] == pytest.approx(2, abs=0.3)
    orbit = gs.load(python_page["folder"] / "kepler.npz", kepler)
    assert orbit.landscape().estimate["e"] == pytest.approx(0.3, abs=0.01)
    (own := python_page["own"]).save(file := python_page["folder"] / "own.npz")
    assert gs.load(file, own.study).predict(using="hybrid").mse == own.predict(using="hybrid").mse < 0.07**2


def test_the_fragments_of_the_study_and_data_pages_run(python_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lynx.toml").write_text(re.findall(r"```toml\n(.*?)```", text("study"), re.DOTALL)[0])
    names = {key: python_page[key] for key in ("gs", "np", "frame", "t")}
    assert run("study", **names)["other"].spec.fit.adapt == "learned"
    run("data", **names, u=names["t"], v=names["t"], one=names["frame"], other=names["frame"])


def test_the_censored_example_finds_its_rate():
    assert run("noise")["estimates"]["k"] == pytest.approx(0.4, rel=0.05)


def test_the_population_example_finds_its_rates():
    page = run("populations")
    assert page["typical"]["estimate"] == pytest.approx(np.exp(np.log(page["rate"]).mean()), rel=0.02)
    assert page["spread"]["estimate"] == pytest.approx(np.log(page["rate"]).std(), rel=0.1)
    assert page["own"]["estimate"] == pytest.approx(page["rate"][7], rel=0.1)


def test_every_key_of_the_results_is_described(python_page):
    def keys(value):
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        )
        return {key for name, item in items for key in {name} | keys(item) if isinstance(key, str)}

    results = python_page["result"].explore("corr").to_dict()
    own = {"y", "norm", "corr", *results["run"]["versions"]}
    own.update(*(explanation["parameters"] for explanation in results["explanations"]))
    assert keys(results) - own - set(re.findall(r"`(\w+)`", text("results"))) == set()


@pytest.mark.quick
def test_every_key_and_limit_of_a_study_is_described():
    page = text("study")
    for table in schema.Keys.__subclasses__():
        for key in table.model_fields:
            assert re.search(rf"[`\[ ]{key}(`|\]| =)", page), key
    for key, value in vars(limits).items():
        assert not key.isupper() or f"| {value:,} |" in page, key


@pytest.mark.quick
def test_every_command_and_option_is_described():
    page = text("commands", "predicting", "using")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`greyscape {name}" in page
        for option in (option for parameter in command.params for option in parameter.opts):
            assert not option.startswith("--") or option in page, option


def test_the_explanation_is_as_the_page_says():
    results = run("explanations")["results"]
    found, (term, *_) = results["parameters"]["r"], results["missing"]["terms"]["n"]
    assert (found["estimate"], found["verdict"]) == (pytest.approx(0.6, rel=0.02), "explained")
    assert float(term["formula"].removesuffix("*n^2")) == pytest.approx(-0.06, rel=0.03)


def test_the_model_is_put_to_work_as_the_page_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = run("using")
    damping = 0.3 / (2 * np.sqrt(2))
    assert page["overshoot"] == pytest.approx(np.exp(-np.pi * damping / np.sqrt(1 - damping**2)), abs=0.02)
    assert np.abs(page["steered"].y[:, -1]).max() < 0.01
    assert page["compared"].table.unknowns.diff().iloc[1] == -1
    before, after = (page[key].to_dict()["parameters"]["r"] for key in ("before", "after"))
    assert (before["verdict"], after["verdict"]) == ("depends_on_missing", "explained")
    assert after["estimate"] == pytest.approx(0.6, rel=0.03)


def test_the_blind_spot_is_as_the_page_says():
    slope = run("verdicts")["slope"]
    assert (slope.estimate, slope.verdict) == (pytest.approx(2.45, abs=0.03), "stable")
