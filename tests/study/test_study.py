import contextlib
import copy
import json
import pickle
import random
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from greyscape.data.describe import describe
from greyscape.data.load import load
from greyscape.study import limits, schema
from greyscape.study.errors import StudyError
from greyscape.study.expressions import functions
from greyscape.study.study import Study

ROOT = Path(__file__).parents[2]
FULL = """
title = "Everything"
equations = '''
dx/dt = -k*x + m*u + net(x)
dz/dt = x - c*z
y = x + z
'''
[data]
file = "d.csv"
time = "t"
series = "run"
columns = { y = "Y" }
hidden = ["z"]
where = "t < 9"
hold = ["u"]
jumps = { x = "dose" }
start = -1
[parameters]
k = { range = [0.1, 2], scale = "log", per = "series", unit = "1/h", tolerance = 0.1 }
c = [0, 1]
m = 2.5
[initial]
x = [0, inf]
z = "2*m"
[noise]
x = "log"
y = { sd = "sd" }
[regularizers]
mixed = "corr + c^2"
[analysis]
estimate_with = "mixed"
weights = { x = 1 }
[split]
validation = 0
[windows]
length = 3
[fit]
penalty = { regularizer = "norm", weight = 0.1 }
"""
DECAY = {"equations": "dx/dt = -k*x", "parameters": {"k": (0.1, 2)}}


@pytest.fixture
def path(tmp_path):
    t = np.arange(12.0)
    columns = {"run": t // 6, "t": t, "x": t + 1, "Y": t, "u": t % 2, "dose": t % 3, "sd": 0.1}
    pd.DataFrame(columns).to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "full.toml").write_text(FULL)
    return tmp_path / "full.toml"


def test_a_spec_survives_json_and_a_study_survives_pickle(path):
    study = Study.read(path)
    stored = json.dumps(study.spec.model_dump(mode="json", exclude_defaults=True), allow_nan=False)
    assert schema.Spec.model_validate(json.loads(stored)) == study.spec
    assert Study(**json.loads(stored)).spec == study.spec
    assert load(pickle.loads(pickle.dumps(study)))[0] == load(study)[0]


def test_overrides_change_a_copy(path):
    study = Study.read(path, ["fit.adapt=learned", "parameters.c.unit=m", "data.sheet=2024", "fit.width=8"])
    assert (study.spec.fit.adapt, study.spec.fit.width, study.spec.data.sheet) == ("learned", 8, ("2024",))
    assert (study.spec.parameters["c"].range, study.spec.parameters["c"].unit) == ((0, 1), "m")
    changed = study.replace({"fit.penalty": None}, step=2, windows={"length": 5})
    assert (changed.spec.fit.penalty, changed.spec.data.time, changed.spec.windows.length) == (None, None, 5)
    assert study.spec.fit.penalty.weight == 0.1


def test_data_may_be_keys_a_path_or_in_memory(path):
    frame = pd.DataFrame({"t": [0, 1]})
    by_keys = Study(**DECAY, data={"file": path, "time": "t"})
    assert by_keys.spec == Study(**DECAY, time="t", data=path).spec
    in_memory = by_keys.replace(data=frame)
    assert (in_memory.frame is frame, in_memory.spec.data.file, in_memory.spec.data.time) == (True, (), "t")
    assert in_memory.replace(["fit.width=3"]).frame is frame
    assert in_memory.replace(["data.file=x.csv"]).frame is None
    assert Study(**DECAY, data={"time": [0, 1], "x": [1, 2]}).frame == {"time": [0, 1], "x": [1, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("fit.adpat=none", "fit: `adpat` is not a key here. Did you mean `adapt`"),
        ("fit.time=t", r"belongs under \[data\]"),
        ("fit.adapt=lerned", "Did you mean `learned`"),
        ("fit.adapt=exact", "`penalty` does not go with"),
        ("parameters.c=[2, 1]", r"parameters.c.range: the range is reversed. Write \[1, 2\]"),
        ("parameters.c=[0, inf]", "must be finite"),
        ("parameters.c=big", "parameters.c: `big` is not allowed here"),
        ("parameters.c=true", "not allowed"),
        ("parameters.c.scale=log", "needs a range above 0"),
        ("parameters.t=1", "cannot be a parameter's name"),
        ("analysis.level=90", "less than 1"),
        ("split.confirm=1", "less than 1"),
        ("data.time=0", "its number from 1"),
        ("data.linear=u", "both `hold` and `linear`"),
        ("noise.x=-1", "above 0"),
        ("grid.order=2", "grid.spacing: this key is missing"),
        ("equations=x' = 1", "line 1: `x' = 1` is not an equation"),
        ("equations=a = b\nb = a", "in terms of itself"),
        ("equations=a = 1\n\na = 2", "line 3: `a` already has an equation"),
        ("equations=k = 1", "`k` is a parameter"),
        ("nonsense", "KEY=VALUE"),
    ],
)
def test_a_bad_key_is_refused_with_its_place(path, change, message):
    with pytest.raises(StudyError, match=message):
        Study.read(path, [change])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_study_reads_alike_in_any_encoding(tmp_path, encoding):
    (tmp_path / "s.toml").write_bytes('equations = "dθ/dt = ω"\r\n'.encode(encoding))
    assert Study.read(tmp_path / "s.toml").spec.equations == "dθ/dt = ω"


def test_a_file_that_is_no_study_is_refused(path):
    with pytest.raises(StudyError, match=r"Did you mean `full\.toml`"):
        Study.read(path.with_name("ful.toml"))
    with pytest.raises(StudyError, match=r"not valid TOML.*line 1"):
        Study.read(path.with_name("d.csv"))


def test_limits_are_refused(path):
    with pytest.raises(StudyError, match="at most 1,000 equations"):
        Study(equations="\n".join(f"x{i} = 1" for i in range(limits.EQUATIONS + 1)))
    with pytest.raises(StudyError, match="the limit is 1,000"):
        Study(equations="y = 1", parameters={f"p{i}": 1 for i in range(limits.PARAMETERS + 1)})
    path.write_text("#" * (limits.STUDY_BYTES + 1))
    with pytest.raises(StudyError, match="at most 1,000,000 bytes"):
        Study.read(path)


def keys_of(table, prefix=""):
    for key, value in table.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from keys_of(value, f"{prefix}{key}.")


def test_any_value_of_any_key_works_or_is_refused(path):
    rng, keys = random.Random(0), tomllib.loads(FULL)
    paths = [
        *keys_of(keys),
        *(f"{t}.{key}" for t, table in schema.TABLES.items() for key in table.model_fields),
    ]
    values = [
        0,
        1,
        -1,
        2,
        0.5,
        1e308,
        10**400,
        float("nan"),
        float("inf"),
        True,
        "",
        " ",
        "\0",
        "%",
        "*",
        "**",
    ]
    values += [*"xyzukt", "run", "sd", "log", "measured", "window", "file", "x > 'a'", "1/0", "net()", "d"]
    values += [[], [1], [1, 2], [[1]], ["x"], ["u", "u"], {}, {"x": 1}, {"x": "t"}, {"name": 1, "value": 2}]
    worked = 0
    for _ in range(1500):
        changes = {rng.choice(paths): copy.deepcopy(rng.choice(values)) for _ in range(rng.choice([1, 1, 2]))}
        with contextlib.suppress(StudyError):
            study = Study.read(path, changes)
            describe(study, *load(study))
            worked += 1
    assert worked > 50


def test_the_reference_has_every_key_function_and_limit():
    text = (ROOT / "docs" / "study.md").read_text()
    sections = dict(re.findall(r"^## `\[+(\w+)\]+`\n(.*?)(?=^## )", text, re.MULTILINE | re.DOTALL))
    assert set(sections) == set(schema.Spec.model_fields) - {"title", "equations"}
    for table, model in (schema.TABLES | {"parameters": schema.ParameterSpec}).items():
        assert set(re.findall(r"^\| `(\w+)` \|", sections[table], re.MULTILINE)) == set(model.model_fields)
    words = set(re.findall(r"\w+", text))
    assert {f for f in functions(np) if f.isidentifier()} - {"neg"} <= words
    assert {*schema.PenaltySpec.model_fields, *schema.LongSpec.model_fields} <= words
    listed = re.findall(r"^\|.*\| ([\d,]+) \|$", text.partition("## Limits")[2], re.MULTILINE)
    assert sorted(listed) == sorted(f"{value:,}" for key, value in vars(limits).items() if key.isupper())


def test_reading_a_study_imports_nothing_heavy(path):
    code = (
        "import sys; from greyscape.data.load import load; from greyscape.study.study import Study;"
        "load(Study.read(sys.argv[1])); print({'jax', 'xarray', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "set()"
