"""Predictions, against SciPy and closed forms at the fit's own parameters."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from tests.store import kinds
from tests.store.make_fixtures import FOLDER


def saved(kind):
    return gs.load(FOLDER / f"format1/{kind}.npz")


def theory_values(fit):
    context = fit.core.context
    return context.space.values(fit.core.theory.solution.scaled, context.space.owner)


@pytest.mark.quick
def test_a_regression_keeps_every_row_in_the_file_s_order():
    fit, data = saved("regression"), pd.DataFrame({"x": [0.5, 3.0, -0.2, 0.5], "y": [1.0, np.nan, 0.0, 2.0]})
    prediction, (a,) = fit.predict(data, "theory"), theory_values(fit)
    assert prediction.table.y.to_numpy() == pytest.approx(a * data.x)
    assert prediction.table.outside.tolist() == [False, True, False, False]
    assert prediction.rmse["y"] == pytest.approx(np.sqrt(np.mean((a * data.x - data.y) ** 2)))
    assert "1 of 4 rows lie outside" in prediction.notes[-1]
    assert fit.predict(data[["x"]]).rmse == {"y": None}


def test_a_row_with_no_input_is_not_dropped_in_silence():
    with pytest.raises(gs.StudyError, match="row 2: the input `x` is missing"):
        saved("regression").predict({"x": [0.5, np.nan, 0.1], "y": [1.0, 1.0, 0.2]})


def test_an_exact_hybrid_makes_up_for_a_parameter_and_says_so():
    fit, x = saved("regression"), np.linspace(-0.8, 0.8, 9)
    prediction = fit.predict({"x": x}, "hybrid", at={"a": 0.5})
    assert prediction.table.y.to_numpy() == pytest.approx(2 * x + 0.5 * x**2, abs=0.05)
    assert "makes up for" in prediction.notes[-1]
    assert (prediction.table.y_high - prediction.table.y_low).to_numpy() == pytest.approx(
        2 * 1.645 * 0.05, rel=0.4
    )


def swings(w2, spring="soft", measured=21, drag=0.0):
    times = np.linspace(0, 4, 21)
    x = kinds.swing(w2, [0.7, 0.8], times, drag)
    return pd.DataFrame({"t": times, "spring": spring, "x": np.where(np.arange(21) < measured, x, np.nan)}), x


@pytest.mark.parametrize("warmup", [None, 2, 7])
def test_a_hidden_start_comes_from_the_warm_up_alone(warmup):
    fit, rows = saved("ode"), warmup or 4
    data, truth = swings(theory_values(fit)[1])
    data.loc[rows:, "x"] += 0.5
    prediction = fit.predict(data, "theory", warmup=warmup)
    assert prediction.table.x.to_numpy() == pytest.approx(truth, abs=2e-3)
    assert prediction.table.warmup.tolist() == [True] * rows + [False] * (21 - rows)
    assert prediction.rmse["x"] == pytest.approx(0.5, abs=2e-3)


@pytest.mark.parametrize(("measured", "warmup"), [(0, None), (1, None), (21, 1)])
def test_a_start_is_never_guessed(measured, warmup):
    with pytest.raises(gs.StudyError, match="measurement"):
        saved("ode").predict(swings(2.0, measured=measured)[0], warmup=warmup).table  # noqa: B018


def test_the_hybrid_has_learned_the_drag():
    data, truth = swings(2.0, measured=10, drag=0.3)
    assert saved("ode").predict(data, "hybrid").table.x.to_numpy() == pytest.approx(truth, abs=0.03)


def test_an_unseen_group_takes_the_common_value_unless_one_is_set():
    fit = saved("ode")
    data, truth = swings(theory_values(fit).mean(), "new")
    prediction = fit.predict(data, "theory")
    assert prediction.table.x.to_numpy() == pytest.approx(truth, abs=2e-3)
    assert "w2[new]" in " ".join(prediction.notes)
    for spring, at in (("new", {"w2": 7.0}), ("soft", {"w2[soft]": 7.0, "w2": 1.0})):
        data, truth = swings(7.0, spring)
        assert fit.predict(data, "theory", at).table.x.to_numpy() == pytest.approx(truth, abs=5e-3)


def test_a_series_with_no_label_is_not_taken_for_one_of_the_fit():
    data = pd.concat([kinds.line(rows=20).assign(run=run, y=lambda d, run=run: run * d.y) for run in (1, 2)])
    keys = {"parameters": {"a": {"range": (0, 6), "per": "series"}}, "series": "run"}
    fit = gs.fit(kinds.study("regression", data=data, **keys))
    values = theory_values(fit)
    unlabelled, labelled = (fit.predict({"x": [0.5]} | run, "theory") for run in ({}, {"run": [1]}))
    assert (unlabelled.table.y[0], labelled.table.y[0]) == pytest.approx((values.mean() / 2, values[0] / 2))
    assert "same label" in labelled.notes[-1]


@pytest.mark.slow
def test_a_later_start_than_the_fit_s_is_pointed_out():
    data = kinds.cooling()
    assert not any("data.start" in note for note in saved("encoder").predict(data[data.t > 0]).notes)
    data = data[data.run == 0]
    keys = {
        "data": data,
        "windows": None,
        "fit": None,
        "initial": {"x": data.x[0]},
        "parameters": {"k": (0.5, 2)},
    }
    fit = gs.fit(kinds.study("encoder", **keys))
    assert "data.start=0" in " ".join(fit.predict({"t": [1, 2]}).notes)
    later = fit.predict({"t": [1, 2]}, "theory", overrides=["data.start=0"]).table
    assert later.x.to_numpy() == pytest.approx(data.x[0] * np.exp(-theory_values(fit) * [1, 2]), rel=1e-3)


def tank(k, times, doses, inflow, start=0.0):
    """dx/dt = -k*x + u, with u held and each dose added after its row."""
    x = [start]
    for span, dose, u in zip(np.diff(times), doses, inflow, strict=False):
        x.append((x[-1] + dose - u / k) * np.exp(-k * span) + u / k)
    return np.array(x)


def dosed(k, times, seed):
    rng = np.random.default_rng(seed)
    doses, inflow = rng.choice([0.0, 0.0, 1.0], len(times)), rng.uniform(0, 1, len(times))
    dates = pd.Timestamp("2024-03-30 20:00", tz="Europe/Zurich") + pd.to_timedelta(times, "h")
    return pd.DataFrame({"when": dates, "dose": doses, "u": inflow, "x": tank(k, times, doses, inflow)})


@pytest.fixture(scope="module")
def tank_fit():
    data = dosed(0.3, np.arange(30.0), 0)
    data["x"] += np.random.default_rng(1).normal(0, 0.01, 30)
    keys = {"time": "when", "time_unit": "h", "hold": ["u"], "jumps": {"x": "dose"}, "initial": {"x": 0}}
    keys |= {"parameters": {"k": (0.01, 100)}, "split": {"validation": 0}}
    return gs.fit(gs.Study(equations="dx/dt = -k*x + u", data=data, **keys))


def test_dates_doses_and_inputs_with_no_measurement(tank_fit):
    times = np.cumsum(np.r_[0, np.random.default_rng(0).integers(1, 20, 20) / 4])
    data = dosed(theory_values(tank_fit)[0], times, 2).sample(frac=1, random_state=0)
    prediction = tank_fit.predict(data.drop(columns="x"), "theory")
    table = prediction.table
    assert table.x.to_numpy() == pytest.approx(data.x.to_numpy(), abs=1e-3)
    assert table.t.to_numpy() == pytest.approx(times[data.index])
    assert table.date.tolist() == data.when.tolist()
    assert not table.warmup.any()
    assert prediction.mse is None


@pytest.mark.parametrize(("k", "span"), [(3.0, 1.0), (90.0, 1.0), (0.3, 1e5)])
def test_the_solver_refines_itself_where_the_fit_s_steps_are_too_long(tank_fit, k, span):
    data = dosed(k, span * np.arange(20.0), 2)
    prediction = tank_fit.predict(data, "theory", {"k": k})
    assert prediction.table.x.to_numpy() == pytest.approx(data.x, abs=1e-3)


def test_with_windows_the_error_is_that_of_each_window():
    fit, data = saved("encoder"), kinds.cooling(seed=1)
    x, times = data.x.to_numpy().reshape(-1, 9), np.linspace(0.25, 1, 4)
    decay = np.exp(-theory_values(fit)[0] * times)
    errors = [x[:, [first]] * decay - x[:, first + 1 : first + 5] for first in (0, 4)]
    prediction = fit.predict(data, "theory")
    assert prediction.mse == pytest.approx(np.mean(np.square(errors)), rel=1e-2)
    assert (prediction.kind, fit.predict(data, "hybrid").kind) == ("forecast", "reconstruction")


def decays(seed, runs, rate=0.5, sd=0.05, rows=41):
    rng, times = np.random.default_rng(seed), np.tile(np.linspace(0, 4, rows), runs)
    truth = 2 * np.exp(-rate * times)
    data = {"run": np.repeat(np.arange(runs), rows), "t": times, "x": truth + rng.normal(0, sd, len(times))}
    return pd.DataFrame(data), truth


def decay_study(data, **keys):
    keys = {"parameters": {"k": (-1, 2)}, "fit": {"nets": False}, "time": "t", "series": "run"} | keys
    return gs.Study(equations="dx/dt = -k*x", data=data, **keys)


@pytest.fixture(scope="module")
def decay_fit():
    return gs.fit(decay_study(decays(0, 5)[0]))


def test_a_measured_start_is_the_least_squares_fit_to_the_warm_up(decay_fit):
    data, (k,) = decays(1, 1)[0], theory_values(decay_fit)
    shape, table = np.exp(-k * data.t), decay_fit.predict(data).table
    assert table.warmup.sum() == 4
    assert table.x[0] == pytest.approx(shape[:4] @ data.x[:4] / (shape[:4] @ shape[:4]), abs=1e-3)
    for first_row in (decay_fit.predict(data, warmup=1), decay_fit.predict(data, at={"k": 1.5})):
        assert first_row.table.x[0] == data.x[0]


def test_no_row_after_the_warm_up_moves_a_forecast(decay_fit):
    data = decays(1, 2)[0]
    data.loc[0, "x"] = np.nan
    table = decay_fit.predict(data).table
    changed = data.assign(x=data.x + 3 * ~table.warmup)
    assert decay_fit.predict(changed).table.x.to_numpy() == pytest.approx(table.x, rel=1e-9)


def test_with_windows_the_table_has_an_error_of_its_own():
    fit = gs.fit(decay_study(decays(0, 2, rate=-0.5, sd=0.001)[0], windows={"length": 2}))
    data = decays(1, 1, rate=0.0, sd=0.001)[0]
    prediction = fit.predict(data)
    table = prediction.table
    missed = (table.x - data.x)[~table.warmup]
    assert prediction.table_rmse["x"] == pytest.approx(np.sqrt(np.mean(missed**2)))
    assert prediction.rmse["x"] == pytest.approx(np.sqrt(np.mean((2 * np.expm1([0.05, 0.1])) ** 2)), rel=0.02)
    assert list(prediction.errors.values()) == [prediction.rmse, prediction.table_rmse]
    assert "diverges: `x` misses" in " ".join(prediction.notes)
    assert "diverges: `x` leaves" in " ".join(fit.predict({"t": [0, 5, 10], "x": [2, None, None]}).notes)
    assert "diverges" not in " ".join(fit.predict(decays(1, 1, rate=-0.5)[0]).notes)


def test_a_field_from_its_first_frame_alone(tmp_path):
    fit, times = saved("field"), np.linspace(0, 3, 6)
    first = np.random.default_rng(2).normal(size=(2, 8))
    truth = np.array([kinds.diffused(frame, theory_values(fit)[0], times) for frame in first])
    np.savez(tmp_path / "new.npz", t=times, u=np.where(times[:, None] == 0, truth, np.nan))
    prediction = fit.predict(tmp_path / "new.npz", "theory")
    prediction.save(tmp_path / "p.npz")
    prediction.save(tmp_path / "p.csv")
    with np.load(tmp_path / "p.npz") as arrays:
        assert arrays["u"] == pytest.approx(truth, abs=1e-4)
        assert arrays["t"] == pytest.approx(np.tile(times, (2, 1)))
    table = pd.read_csv(tmp_path / "p.csv").set_index(["series", "t", "axis0"])
    assert table.u.to_xarray().to_numpy() == pytest.approx(truth, abs=1e-4)
