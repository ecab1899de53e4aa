"""Simulating and exporting a fit, against SciPy, Octave, libRoadRunner and python-control."""

import os
import runpy
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import greyscape as gs

TITLE = 'A "spring"\nimport os """ %{ <b>&'
TIMES = np.linspace(0, 6, 25)


def solved(rates, start, times=TIMES):
    return solve_ivp(rates, times[[0, -1]], start, "DOP853", times, rtol=1e-10, atol=1e-12).y


@pytest.fixture(scope="module")
def fit():
    """A pushed spring, whose theory lacks the damping. Its names are awkward in other languages."""
    rng, runs = np.random.default_rng(0), []
    for start, push in ((1.0, 0.0), (-1.0, 0.5), (0.5, -1.0)):
        x = solved(lambda _, y, push=push: [y[1], -2 * y[0] - 0.3 * y[1] + push], [start, 0])[0]
        runs.append(pd.DataFrame({"t": TIMES, "x": x + rng.normal(0, 0.005, 25), "u": push}))
    equations = "dx/dt = β\ndβ/dt = end + u/m\nend = -lambda*x\nenergy = β^2/2 + lambda*x^2/2"
    return gs.fit(
        gs.Study(
            title=TITLE, equations=equations, parameters={"lambda": (0.5, 4), "m": 1}, data=runs, time="t"
        )
    )


def simulated(fit, using, **options):
    options = {"until": TIMES, "start": {"x": 0.8, "β": -0.2}, "inputs": {"u": 0.3}} | options
    return fit.predict(using=using, **options).table


def test_a_simulation_needs_no_data_and_shows_all_names(fit):
    table = simulated(fit, "theory", until=6, step=0.25, at={"lambda": 2, "m": 2}, draws=3)
    x, v = (expm(np.array([[0, 1, 0], [-2, 0, 0.15], [0, 0, 0]]) * TIMES[:, None, None]) @ [0.8, -0.2, 1]).T[
        :2
    ]
    assert table.t.tolist() == TIMES.tolist() and not table.warmup.any()
    np.testing.assert_allclose(
        table[["x", "β", "end", "energy"]].T, [x, v, -2 * x, v**2 / 2 + x**2], atol=1e-4
    )
    assert (table.x_low < table.x).all() and table["β_draw3"].to_numpy() == pytest.approx(v, abs=1e-4)


def test_the_explanation_follows_the_truth_under_a_chosen_input(fit):
    table = simulated(fit, "explanation", until=6, step=0.005, inputs={"u": "0.5*(t >= 2)"})
    truth = solved(
        lambda t, y: [y[1], -2 * y[0] - 0.3 * y[1] + 0.5 * (t >= 2)], [0.8, -0.2], table.t.to_numpy()
    )
    np.testing.assert_allclose(table[["x", "β"]].T, truth, atol=0.01)


def test_the_theorys_own_names_take_the_reported_parameter(fit):
    table = simulated(fit, "hybrid")
    assert table.end.to_numpy() == pytest.approx(-fit.model("hybrid").PARAMETERS["lambda"] * table.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {}}, "needs the input u"),
        ({"start": {"X": 1}}, "Did you mean `x`"),
        ({"start": {"x": float("nan")}}, "not a finite number"),
        ({"inputs": {"u": "x"}}, "is not the time"),
        ({"until": 5, "step": 1e-12}, "step: give one from"),
        ({"until": [2, 1]}, "must be finite, and rise"),
        ({"until": None}, "Give `until` too"),
    ],
)
def test_a_faulty_scenario_is_refused(fit, options, message):
    with pytest.raises(gs.StudyError, match=message):
        simulated(fit, "theory", **options)


def test_the_linearisation_suits_python_control(fit):
    control = pytest.importorskip("control")
    model = fit.model("explanation")
    system = control.ss(*model.linearise(0, [0, 0], [0]))
    assert np.sort_complex(system.poles()) == pytest.approx(np.sort_complex(np.roots([1, 0.3, 2])), abs=0.01)
    assert control.dcgain(system) == pytest.approx(0.5, abs=0.005)
    for using in ("explanation", "hybrid"):
        assert fit.model(using).jacobians(0, [0.7, 0.1], [0]).rates_by_parameters[:, 0] == pytest.approx(
            [0, -0.7]
        )


@pytest.mark.parametrize("using", ["theory", "explanation", "hybrid"])
def test_scipy_runs_the_python_module(fit, using, tmp_path):
    fit.export(tmp_path / "model.py", using)
    module, model = runpy.run_path(tmp_path / "model.py"), fit.model(using)
    assert (module["TITLE"], module["STATES"], module["INPUTS"]) == (TITLE, ("x", "β"), ("u",))
    assert module["PARAMETERS"] == pytest.approx(model.PARAMETERS | {"m": 1})
    path = solved(lambda t, y: module["rates"](t, y, [0.3]), [0.8, -0.2])
    np.testing.assert_allclose(path, simulated(fit, using)[["x", "β"]].T, atol=1e-5)
    assert module["jacobian"](0, [0.5, 0], [0]) == pytest.approx(model.jacobian(0, [0.5, 0], [0]), abs=1e-7)
    assert module["observe"](0, [0.5, 0], [0]).tolist() == [0.5]


def octave(folder, script):
    if not shutil.which("octave"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Octave is not installed")
    ran = subprocess.run(
        ["octave", "--norc", "--quiet", "--eval", script], cwd=folder, capture_output=True, text=True
    )
    assert ran.stdout, ran.stderr
    return np.array(ran.stdout.split(), float)


@pytest.mark.parametrize("using", ["explanation", "hybrid"])
def test_octave_runs_the_function(fit, using, tmp_path):
    fit.export(tmp_path / "spring.m", using)
    script = "[~, y] = ode45(@(t, x) spring(t, x, 0.3), 0:0.25:6, [0.8; -0.2], tight);"
    script = "tight = odeset('RelTol', 1e-9, 'AbsTol', 1e-10);" + script
    path = octave(tmp_path, script + "printf('%.12g ', y)").reshape(2, -1)
    np.testing.assert_allclose(path, simulated(fit, using)[["x", "β"]].T, atol=1e-5)


def runner(path):
    found = pytest.importorskip("roadrunner").RoadRunner(str(path))
    found.integrator.relative_tolerance, found.integrator.absolute_tolerance = 1e-10, 1e-12
    return found


def test_libroadrunner_runs_the_sbml_and_it_imports_again(fit, tmp_path):
    fit.export(tmp_path / "model.xml", "explanation")
    own = runner(tmp_path / "model.xml")
    own["x"], own["beta"], own["u"] = 0.8, -0.2, 0.3
    path = own.simulate(0, 6, 25, ["x", "beta"])
    np.testing.assert_allclose(path, simulated(fit, "explanation")[["x", "β"]], atol=1e-5)
    again = gs.Study.read(gs.import_model(tmp_path / "model.xml", tmp_path / "again"))
    assert again.spec.parameters["lambda"].guess == pytest.approx(2, rel=0.01)


def test_every_function_means_the_same_in_each_language(tmp_path):
    terms = [
        *(
            f"{f}(x)"
            for f in [
                "sin",
                "cos",
                "tan",
                "sinh",
                "cosh",
                "tanh",
                "exp",
                "expm1",
                "abs",
                "sign",
                "floor",
                "ceil",
                "softplus",
                "sigmoid",
                "atan",
                "asinh",
            ]
        ),
        *(f"{f}(2 + x)" for f in ["log", "log1p", "log2", "log10", "sqrt", "acosh"]),
        *(
            "asin(x/2)",
            "acos(x/2)",
            "atanh(x/2)",
            "atan2(x, -1)",
            "hypot(x, 2)",
            "mod(x, 0.3)",
            "min(x, 0.2)",
            "max(x, 0.2)",
        ),
        *(
            "2^x^2",
            "2^-x",
            "-x^2",
            "(-x)^3",
            "where(x > 0 and x < 0.5, 1, 2)",
            "(x <= 0 or not x != 9) + (x >= 0)",
            "pi*1e-7",
        ),
        "pick(1 + (x > 0), 3, 4)",
    ]
    lines = [f"f{k} = {term}" for k, term in enumerate(terms)] + [
        "y = a*x + " + " + ".join(f"{k + 1}*f{k}" for k in range(len(terms)))
    ]
    x = np.linspace(-0.83, 0.91, 7)
    study = gs.Study(
        equations="\n".join(lines),
        parameters={"a": (0, 1)},
        data={"x": x, "y": x},
        fit={"nets": False},
        split={"validation": 0},
    )
    fit = gs.fit(study)
    expected = fit.predict().table.y.to_numpy()
    for name in ("model.py", "model.m", "model.xml"):
        fit.export(tmp_path / name)
    observe, own = runpy.run_path(tmp_path / "model.py")["observe"], runner(tmp_path / "model.xml")
    assert [observe(0, [], [value])[0] for value in x] == pytest.approx(expected)
    assert octave(
        tmp_path, f"for x = {x.tolist()} [~, y] = model(0, [], x); printf('%.12g ', y); end"
    ) == pytest.approx(expected)
    for own["x"], value in zip(x, expected, strict=True):
        assert own["y"] == pytest.approx(value)


def test_what_cannot_be_exported_is_refused_and_no_file_is_lost(fit, tmp_path):
    (tmp_path / "mine.py").write_text("print(1)")
    for name, using, message in (
        ("mine.py", "theory", "in the way"),
        ("model.xml", "hybrid", "SBML has no networks"),
        ("my model.m", "theory", "MATLAB cannot call"),
        ("model.jl", "theory", ".py, .m or .xml"),
    ):
        with pytest.raises(gs.StudyError, match=message):
            fit.export(tmp_path / name, using)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["print(1)"]
