"""Marks for gaps, cells beyond a limit, and MATLAB files."""

import numpy as np
import pytest
from scipy import io

import greyscape as gs
from greyscape.data.load import load

pytestmark = pytest.mark.quick


def read(tmp_path, text, **keys):
    (file := tmp_path / "data.csv").write_text(text, "utf-8")
    keys = {"equations": "dx/dt = -k*x", "parameters": {"k": (0.1, 2)}, "time": "t"} | keys
    return load(gs.Study(data=file, **keys))[1]


def test_a_studys_own_marks_are_gaps_however_they_are_written(tmp_path):
    data = read(tmp_path, "t;x\n0;9,5\n1;-999,0\n2;N.D.\n3;4\n4; n.d. \n5;2\n6;1", missing=[-999, "n.d."])
    np.testing.assert_equal(data.measured[:, 0], [9.5, np.nan, np.nan, 4, np.nan, 2, 1])
    assert "3 measurements of `x` are missing, and skipped." in data.notes


@pytest.mark.parametrize("cell", ["<0.5", "< 0.5", "<=0.5", "≤.5", "BLQ", "<LOD", "0.2", "0.5"])
def test_each_way_to_write_a_value_below_the_limit(tmp_path, cell):
    data = read(tmp_path, f"t,x\n0,>9\n1,5\n3,{cell}\n2,2\n4,0.7\n5,{cell}", noise={"x": {"below": 0.5}})
    assert data.measured[:, 0].tolist() == [9, 5, 2, 0.5, 0.7, 0.5]
    assert data.censored[:, 0].tolist() == [1, 0, 0, -1, 0, -1]


def test_a_long_table_keeps_each_mark_with_its_value(tmp_path):
    text = "t,what,value\n0,x,4\n0,y,<1\n1,y,2\n1,x,3\n2,x,<2\n2,y,3\n3,x,2.5\n3,y,4"
    equations = "dx/dt = -k*x\ndy/dt = k*x"
    data = read(tmp_path, text, equations=equations, long={"name": "what", "value": "value"})
    assert data.censored.tolist() == [[0, -1], [0, 0], [-1, 0], [0, 0]]


def test_a_zero_under_log_noise_is_below_the_least_value(tmp_path):
    data = read(tmp_path, "t,x\n0,4\n1,1\n2,0.25\n3,0\n4,0", noise={"x": "log"})
    assert (data.measured[3:, 0].tolist(), data.censored[:, 0].sum()) == ([0.25, 0.25], -2)
    assert any("2 zeros: taken as below 0.25" in note for note in data.notes)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("t,x\n0,4\n1,2\n2,1\n3,BLQ", {}, "line 5.*limit that is not given"),
        ("t,x\n0,4\n1,2\n2,1\n3,<1", {"noise": {"x": "poisson"}}, "line 5.*beyond a limit"),
        ("t,x\n0,4\n1,2\n2,1\n3,<1", {"fit": {"adapt": "learned"}}, "line 5.*beyond a limit"),
        ("t,x,u\n0,4,1\n1,2,<1\n2,1,1\n3,1,1", {"equations": "dx/dt = u - k*x"}, "line 3.*not a number"),
    ],
)
def test_a_limit_that_cannot_be_used_is_refused_at_its_line(tmp_path, text, keys, message):
    with pytest.raises(gs.StudyError, match=message):
        read(tmp_path, text, **keys)


def test_a_matlab_workspace_gives_its_vectors_scalars_and_fields(tmp_path):
    t = np.arange(6.0)
    workspace = {
        "t": t[:, None],
        "run": {"x": 8 - t, "note": "text"},
        "gain": 2.5,
        "other": np.eye(4),
        "cells": [["a", 1]],
    }
    io.savemat(file := tmp_path / "data.mat", workspace)
    data = load(gs.Study(equations="dx/dt = -gain*k*x", parameters={"k": (0.1, 2)}, data=file, time="t"))[1]
    assert (data.measured[:, 0].tolist(), data.inputs[:, 0].tolist()) == ((8 - t).tolist(), [2.5] * 6)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(gs.StudyError, match="cannot read the MATLAB file"):
        load(gs.Study(equations="dx/dt = -k*x", parameters={"k": (0.1, 2)}, data=file, time="t"))
