"""Four small studies with known answers, each run once, and a browser to open their reports in."""

import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter

import greyscape as gs
from greyscape import examples

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>b</b> %{y} [red]r[/red] \x1b[2J"


def run(study, folder, **known):
    result = gs.run(study, folder)
    results = json.loads((folder / "results.json").read_text("utf-8"))
    return SimpleNamespace(result=result, results=results, folder=folder, **known)


@pytest.fixture(scope="session")
def regression(tmp_path_factory):
    """y = sin x + cos x, and the theory is a sin(x + c)."""
    path = examples.write("toy", tmp_path_factory.mktemp("regression"))
    return run(path, path.parent / "it's out", table=pd.read_csv(path.parent / "data.csv"))


@pytest.fixture(scope="session")
def pendulum(tmp_path_factory):
    """The missing term is -0.2 v. It seals as many swings as the tutorial, so they share their programs."""
    path = examples.write("damped_pendulum", tmp_path_factory.mktemp("pendulum"))
    study = gs.Study.read(path, ["split.confirm=0.3"])
    return run(study, path.parent / "out", table=pd.read_csv(path.parent / "data.csv"))


@pytest.fixture(scope="session")
def subjects(tmp_path_factory):
    """Twelve decays. The net can absorb the baseline alone, and all free text is markup or a formula."""
    rng, column = np.random.default_rng(0), "=<i>c</i></script>"
    labels = ["<b>1</b>", "=2+2", "</script>", "[red]4", *(f"s{k}" for k in range(5, 13))]
    table = pd.DataFrame({"who": np.repeat(labels, 10), "t": np.tile(np.arange(10.0), 12)})
    table["z"] = rng.uniform(-1, 1, 120)
    rates = np.repeat(np.linspace(0.3, 0.8, 12), 10)
    table[column] = 5 * np.exp(-rates * table.t) + 1 + rng.normal(0, 0.02, 120)
    study = gs.Study(
        title=MARKUP,
        equations="c = A*exp(-k*t) + b + net(z)",
        parameters={"A": (1, 9), "k": {"range": (0.2, 1), "per": "series", "unit": "=1<br>h"}, "b": (0, 3)},
        data=table,
        time="t",
        series="who",
        columns={"c": column},
    )
    folder = tmp_path_factory.mktemp("subjects")
    return run(study, folder, table=table, labels=labels, column=column, title=MARKUP)


@pytest.fixture(scope="session")
def field(tmp_path_factory):
    """Diffusion at 0.2 on a periodic grid of 6 x 8, with the growth u(1 - u) left out of the theory."""
    rng, t = np.random.default_rng(0), 0.2 * np.arange(5)
    start = 0.5 + 0.3 * gaussian_filter(rng.normal(size=(3, 6, 8)), (0, 0.7, 0.7), mode="wrap")

    def rate(_, flat):
        u = flat.reshape(start.shape)
        around = sum(np.roll(u, step, axis) for step in (1, -1) for axis in (1, 2))
        return (0.2 * (around - 4 * u) + u * (1 - u)).ravel()

    u = solve_ivp(rate, (0, t[-1]), start.ravel(), t_eval=t, rtol=1e-9, atol=1e-9).y
    u = np.moveaxis(u.reshape(*start.shape, -1), -1, 1) + rng.normal(0, 1e-3, (3, 5, 6, 8))
    study = gs.Study(
        equations="du/dt = D*laplacian(u) + net()",
        parameters={"D": (0.05, 0.45)},
        data={"u": u, "t": t},
        time="t",
        grid={"spacing": [1, 1], "boundary": "periodic"},
        analysis={"estimate_with": "spatial"},
        split={"validation": 0},
    )
    return run(study, tmp_path_factory.mktemp("field"), u=u, t=t)


@pytest.fixture(scope="session")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        reason = "these tests need Chromium on the PATH: apt-get install chromium"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    """Opens a page once all is drawn. The test fails if it then logged an error or fetched anything."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True), []

    def open_page(path):
        page, address = context.new_page(), path.as_uri()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda r: r.url.startswith(("http", "ws")) and faults.append(r.url))
        page.goto(address)
        page.wait_for_selector("body[data-drawn]", timeout=60_000)
        return page

    yield open_page
    context.close()
    assert not faults
