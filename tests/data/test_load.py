from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import nan
from numpy.testing import assert_array_equal as assert_same

from greyscape.data.load import load, load_new
from greyscape.data.splits import take
from greyscape.study.errors import StudyError
from greyscape.study.linking import link
from greyscape.study.study import Study

DECAY, DRIVEN = "dx/dt = -k*x", "dx/dt = u - k*x"
BASE = {"t": [0, 1, 2, 4, 5, 6], "x": [9, 8, 7, 5, 4, 3]}


def study(equations=DECAY, table=None, **keys):
    keys = {"parameters": {"k": (0.1, 2)}, "time": "t", "data": pd.DataFrame(BASE | (table or {}))} | keys
    return Study(equations=equations, **keys)


def dataset(*args, **keys):
    return load(study(*args, **keys))[1]


@pytest.mark.parametrize(
    ("headers", "keys", "links"),
    [
        ("x Y", {}, {"x": "x", "y": "Y"}),
        ("x X y", {}, {"x": "x", "y": "y"}),
        ("x y k", {"hidden": "y"}, {"x": "x"}),
        ("x Y", {"jumps": {"x": "Y"}}, {"x": "x"}),
        ("x y", {"columns": {"y": "x"}}, {"y": "x"}),
        ("x y", {"series": "y"}, {"x": "x"}),
    ],
)
def test_names_link_to_columns(headers, keys, links):
    frame = pd.DataFrame({"t": BASE["t"]} | dict.fromkeys(headers.split(), BASE["x"]))
    found = study(f"{DECAY}\ny = 2*x", data=frame.assign(y=1) if "series" in keys else frame, **keys)
    system = load(found)[0]
    assert dict(system.links) == links
    assert link(found, links) == system


def test_a_column_that_nearly_links_is_noted():
    notes = dataset(f"{DECAY}\ndz/dt = x", {"Z (cm)": 1}).notes
    assert notes[0].startswith("`z` is hidden. If the column `Z (cm)` measures it")


def test_case_is_not_ignored_between_two_names():
    frame = pd.DataFrame(BASE | {"AB": BASE["x"]})
    assert load(study(f"{DECAY}\nab = x\nAb = x", data=frame))[0].equations.measured == ("x",)


@pytest.mark.parametrize(("kind", "expected"), [("hold", [1, 1, 1, 7, 7, 7]), ("linear", [1, 1, 3, 7, 7, 7])])
def test_gaps_in_an_input_are_bridged(kind, expected):
    found = dataset(DRIVEN, {"u": [nan, 1, nan, 7, nan, nan]}, **{kind: "u"})
    assert_same(found.inputs[:, 0], expected)
    assert found.notes == ("The input `u` has 4 gaps: bridged.",)


def test_where_removes_measurements_and_nothing_else():
    table = {"u": [1, 2, 3, 4, 5, 6], "dose": [5, nan, 2, 0, 0, 1]}
    keys = {"hold": "u", "jumps": {"x": "dose"}, "where": "t > 0 and x != 7 and t < 6"}
    found = dataset(DRIVEN, table, initial={"x": 0}, **keys)
    assert_same(found.measured[:, 0], [nan, 8, nan, 5, 4])
    assert_same(found.inputs[:, 0], [1, 2, 3, 4, 5])
    assert_same(found.jumps[:, 0], [5, 0, 2, 0, 0])
    free = dataset(DRIVEN, table, **keys)
    assert (free.origin[0], free.time.tolist(), free.source.tolist()) == (1, [0, 1, 3, 4], [1, 2, 3, 4])


def test_start():
    early = dataset(
        DRIVEN, {"u": [2, 3, 3, 3, 3, 3], "D": [7, *[nan] * 5]}, hold="u", start=-1, initial={"x": "D + t"}
    )
    assert (early.origin[0], early.source[0], early.inputs[0, 0]) == (-1, -1, 2)
    assert (early.extras["D"][0], early.extras["t"][0]) == (7, -1)
    late = dataset(DRIVEN, {"u": BASE["t"]}, linear="u", start=1.5)
    assert_same(late.inputs[:, 0], [1.5, 2, 4, 5, 6])
    assert_same(late.measured[:, 0], [nan, 7, 5, 4, 3])


def test_a_start_reads_the_columns_behind_a_defined_name():
    fitted = study(f"{DECAY}\nV = k*WT", {"WT": [70, *[nan] * 5], "D": 5}, initial={"x": "D/V"})
    system, found = load(fitted)
    assert {name: values[0] for name, values in found.extras.items()} == {"D": 5, "WT": 70}
    assert load_new(fitted, system, {"t": [0, 1], "WT": [60, 60], "D": [2, 2]}).extras["WT"][0] == 60


def test_a_delayed_input_keeps_its_history_before_the_first_measurement():
    t = np.arange(20.0)
    for keys, x in (({"where": "t >= 10"}, 1 + t), ({}, np.where(t >= 10, 1 + t, nan))):
        found = dataset("dx/dt = delay(u, 1.2) - k*x", data={"t": t, "x": x, "u": t**2}, hold="u", **keys)
        assert_same(found.inputs[:, 0], t**2)
        assert_same(found.measured[:, 0], np.where(t >= 10, 1 + t, nan))


def test_doses_come_after_the_measurements_of_their_time():
    table = {"t": [0, 0, 0, 1, 1, 2], "x": [nan, 8, nan, 5, 4, 3], "dose": [1, 0, 2, 4, 0, 0]}
    found = dataset(DECAY, table, jumps={"x": "dose"}, initial={"x": "measured"})
    assert_same(found.measured[:, 0], [8, nan, nan, 4, 5, 3])
    assert_same(found.jumps[:, 0], [0, 0, 3, 0, 4, 0])


def test_two_rows_at_one_time_make_a_step_in_an_input():
    found = dataset(DRIVEN, {"t": [0, 1, 1, 2, 3, 4], "u": [5, 5, 0, 0, 0, 0]}, linear="u")
    assert_same(found.inputs[:, 0], [5, 5, 0, 0, 0, 0])


def experiment(rng, rows=60):
    frame = pd.DataFrame({"run": rng.integers(8, 12, rows), "t": rng.integers(0, 9, rows) / 2})
    for name in ("x", "y", "u", "dose"):
        values = np.sin(frame.t + frame.run) if name == "u" else rng.integers(1, 99, rows)
        frame[name] = np.where(rng.random(rows) < 0.3, nan, values)
    return frame.assign(sd=rng.random(rows) + 1)


EXPERIMENT = {"equations": f"{DRIVEN}\ny = x^2", "series": "run", "linear": "u", "jumps": {"x": "dose"}}


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_rows_changes_nothing_and_no_value_is_lost(seed):
    frame = experiment(np.random.default_rng(seed))
    keys = EXPERIMENT | {"noise": {"y": {"sd": "sd"}}, "start": -1}
    one, other = (dataset(data=f, **keys) for f in (frame, frame.sample(frac=1, random_state=seed)))
    assert one.labels == ("8", "9", "10", "11")
    assert one.sha256 == other.sha256
    real = one.source >= 0
    rows = frame.iloc[one.source[real]]
    assert_same(one.measured[real], rows[["x", "y"]])
    assert_same(one.sd[real, 1], rows.sd.where(rows.y.notna(), 1))
    assert_same(one.time[real] - 1, rows.t)
    assert_same(np.nansum(one.measured, axis=0), frame[["x", "y"]].sum())


@pytest.mark.parametrize("seed", range(4))
def test_a_long_table_is_the_wide_one(seed):
    wide = experiment(np.random.default_rng(seed)).drop(columns="sd").drop_duplicates(["run", "t"])
    long = wide.melt(["run", "t"]).sample(frac=1, random_state=seed)
    keys = EXPERIMENT | {"where": "not y > 80"}
    found = dataset(data=long, long={"name": "variable", "value": "value"}, **keys)
    assert found.sha256 == dataset(data=wide, **keys).sha256


def test_a_long_table_keeps_replicates_with_their_sd():
    table = {
        "t": [0, 0, 0, 1, 1, 2],
        "what": list("xyxxyz"),
        "v": [2, 5, 1, 3, 6, "?"],
        "sd": [1, 2, 3, 4, 5, 6],
    }
    keys = {"long": {"name": "what", "value": "v"}, "noise": {"x": {"sd": "sd"}, "y": 0.5}}
    found = dataset(f"{DECAY}\ny = x", data=pd.DataFrame(table), **keys)
    assert_same(found.measured, [[1, 5], [2, nan], [3, 6]])
    assert_same(found.sd, [[3, 0.5], [1, 0.5], [4, 0.5]])


def test_a_row_knows_its_line_after_sorting_and_taking(tmp_path):
    (tmp_path / "a.csv").write_text("A title\nt,x\n2,3\n\n0,5\n1,6\n")
    (tmp_path / "b.csv").write_text('t,x,note\n0,2,"two\nlines"\n1,4,\n')
    found = take(dataset(data=tmp_path / "*.csv", start=-1), np.array([0, 1, 3, 5, 6]))
    assert [found.where(row) for row in range(5)] == [
        *("series a, at t = -1", "a.csv, line 5", "a.csv, line 3", "b.csv, line 2", "b.csv, line 4")
    ]
    assert dataset(where="t > 1").where(0) == "data, row 3"


def test_each_measurement_of_a_long_table_knows_its_row():
    table = pd.DataFrame({"t": [1, 0, 0, 0, 1, 2, 0], "what": list("yxyxxyx"), "v": [1, 2, 3, 4, 5, 6, 7]})
    found = dataset(f"{DECAY}\ny = x", data=table, long={"name": "what", "value": "v"}, start=-1)
    cells = np.argwhere(~np.isnan(found.measured))
    assert [found.where(*cell) for cell in cells] == [
        f"data, row {found.measured[*cell]:g}" for cell in cells
    ]
    assert len(cells) == 7


def test_a_long_table_names_an_input_that_a_later_row_replaces():
    table = pd.DataFrame({"t": [0, 0, 0, 1, 2, 3], "what": list("uuxxxx"), "v": [1, 2, 9, 7, 6, 4]})
    found = dataset(DRIVEN, data=table, long={"name": "what", "value": "v"})
    assert_same(found.inputs[:, 0], [2] * 4)
    assert found.notes[0].startswith("data, row 1: `u` has another value")


def test_a_regression_keeps_its_order_and_skips_incomplete_rows():
    table = {"u": [3, nan, 1, 2, 0, 5], "x": [1, 2, 3, nan, 5, 6], "g": list("bbabaa")}
    found = dataset("x = k*u", table, time=None, parameters={"k": {"range": (0, 1), "per": "g"}})
    assert_same(found.source, [0, 2, 4, 5])
    assert (found.groups["g"][0], found.groups["g"][1].tolist()) == (("a", "b"), [1, 0, 0, 0])


def test_series_from_frames_and_arrays():
    x = np.array([BASE["x"], BASE["x"][::-1]], float)
    frames = [pd.DataFrame({"t": BASE["t"], "x": row}) for row in x]
    cube = xr.Dataset({"x": (("t", "run"), x.T)}, {"t": BASE["t"], "run": ["a", "b"]})
    sources = {
        "1 2": frames,
        "p q": dict(zip("pq", frames, strict=True)),
        "a b": cube,
        "1  2": BASE | {"x": x},
    }
    for labels, source in sources.items():
        found = dataset(data=source)
        assert found.labels == tuple(labels.split())
        assert_same(found.measured[:, 0], x.ravel())


def test_many_series():
    run, t = np.divmod(np.arange(60_000), 20)
    found = dataset(data=pd.DataFrame({"run": run, "t": t, "x": run + t}), series="run")
    assert_same(found.offsets, np.arange(0, 60_001, 20))
    assert_same(found.measured[:, 0], run + t)


@pytest.mark.parametrize(
    ("equations", "table", "keys", "message"),
    [
        (DRIVEN, {"u": BASE["t"]}, {}, 'row 2: the input `u` varies.*\n.*hold = \\["u"\\]'),
        (DRIVEN, {"u": nan}, {}, "`u` has no value"),
        (DECAY, {"x": nan, "d": 1}, {"jumps": {"x": "d"}}, "there are doses, but there is no measurement"),
        (DECAY, {"x": 3}, {}, "`x` is constant"),
        (DECAY, {"x": [1, 2, *[nan] * 4]}, {}, "fewer measurements than unknowns: 2"),
        (DECAY, {"t": 1}, {}, "no series has a measurement after its start"),
        (DECAY, {"x": [3, 2, 1, -1, 1, 1]}, {"noise": {"x": "log"}}, "row 4: `x` is not above 0"),
        (DECAY, {"s": [1, 1, nan, 1, 1, 1]}, {"noise": {"x": {"sd": "s"}}}, "row 3: the sd"),
        (DECAY, {}, {"where": "x > 100"}, "keeps no measurement"),
        (DECAY, {"g": "A"}, {"where": "g == A"}, "Text needs quotes"),
        (DECAY, {}, {"where": "t > 0", "initial": {"x": "measured"}}, "row 1: `x` starts from"),
        (DECAY, {}, {"time": None}, 'Add time = "t"'),
        (DECAY, {"t": pd.date_range("2024", periods=6)}, {}, "time_unit"),
        (DECAY, {"g": ["a", None, *"aaaa"]}, {"series": "g"}, "row 2: `g` is empty"),
        (
            DECAY,
            {"g": list("aaabbb")},
            {"parameters": {"k": {"range": (0, 1), "per": "g"}}},
            "row 4: `g` changes",
        ),
        (DECAY, {}, {"columns": {"k": "x"}}, "`k` is a parameter"),
        (DECAY, {}, {"data": np.ones((3, 2))}, "no named columns"),
        (DECAY, {}, {"data": {"t": [1, 2], "x": [1, 2, 3]}}, "shapes do not agree"),
    ],
)
def test_data_that_cannot_bear_the_study_are_refused(equations, table, keys, message):
    with pytest.raises(StudyError, match=message):
        dataset(equations, table, **keys)


def test_new_data_need_only_the_time_and_the_inputs():
    table = {"run": 1, "pump": BASE["t"], "dose": 1, "s": 0.1, "ok": 1}
    keys = {
        "series": "run",
        "columns": {"u": "pump"},
        "hold": "u",
        "jumps": {"x": "dose"},
        "where": "ok == 1",
    }
    fitted = study(DRIVEN, table, noise={"x": {"sd": "s"}}, **keys)
    system = load(fitted)[0]
    found = load_new(fitted, system, {"t": [2, 0, 1], "u": [6, 4, nan]})
    assert (found.source.tolist(), found.inputs[:, 0].tolist()) == ([1, 2, 0], [4, 4, 6])
    assert np.isnan(found.measured).all()
    other = load_new(fitted, system, {"t": [0, 1], "p": [1, 2], "x": [3, 4]}, ["data.columns.u=p"])
    assert (other.inputs[:, 0].tolist(), other.measured[:, 0].tolist()) == ([1, 2], [3, 4])
    for change, message in [
        ([], "no column `pump`"),
        (["data.columns.u=p", "data.columns.x=typo"], "no column `typo`"),
        (["fit.width=3"], "part of the fit"),
    ]:
        with pytest.raises(StudyError, match=message):
            load_new(fitted, system, {"t": [0], "p": [1]}, change)


def test_new_data_may_be_plain_or_laid_out_as_the_training_file(tmp_path):
    raw, plain = tmp_path / "raw.dat", tmp_path / "plain.csv"
    raw.write_text("a title\n" + "".join(f"{x} {t}\n" for t, x in zip(*BASE.values(), strict=True)))
    pd.DataFrame(BASE).to_csv(plain, index=False)
    fitted = study(data=raw, skip=1, header=False, time=2, columns={"x": 1})
    system, training = load(fitted)
    for source in (raw, plain, pd.DataFrame(BASE)):
        assert load_new(fitted, system, source).sha256 == training.sha256


@pytest.mark.parametrize(
    ("name", "series", "rows", "carriers"),
    [
        ("ball_all", 22, 1064, "v"),
        ("ball_one", 2, 88, "v"),
        ("boxbod", 1, 6, "y"),
        ("building", 1, 672, "Ti"),
        ("chemostat", 1, 366, "algae rotifers"),
        ("lynx_hare", 1, 21, "hare lynx"),
        ("misra1a", 1, 14, "y"),
        ("stat5", 1, 16, "pSTAT5A_rel pSTAT5B_rel rSTAT5A_rel"),
        ("tanks", 1, 1024, "lower"),
        ("theophylline_all", 12, 132, "conc"),
        ("theophylline_one", 1, 11, "conc"),
    ],
)
def test_public_data(public_data, name, series, rows, carriers):
    found = Study.read(Path(__file__).parents[1] / "studies" / f"{name}.toml")
    found.folder = public_data
    system, data = load(found)
    assert (len(data.labels), len(data.time), system.equations.carriers) == (
        series,
        rows,
        tuple(carriers.split()),
    )
    assert not [note for note in data.notes if "far from" in note or "last digit" in note]
    assert len(load_new(found, system, public_data / found.spec.data.file[0]).time) >= rows
