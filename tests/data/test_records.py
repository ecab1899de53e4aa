"""NONMEM's records, against sums of the closed-form response to one dose."""

import io

import numpy as np
import pandas as pd
import pytest

import greyscape as gs
from greyscape.data.load import load
from greyscape.study.errors import StudyError

KA, KE, LAG, SHARE = 1.3, 0.2, 0.7, 0.6
EQUATIONS = "dgut/dt = -ka*gut\ndcentral/dt = ka*gut - ke*central\nconc = central/2"
PARAMETERS = {"ka": {"range": (0.5, 5), "guess": KA}, "ke": {"range": (0.02, 0.4), "guess": KE}}
HEADER = "ID,TIME,AMT,DV,EVID,CMT,RATE,II,ADDL,SS\n"


def oral(since):
    since = np.maximum(since, 0)
    return KA / (KA - KE) * (np.exp(-KE * since) - np.exp(-KA * since)) / 2


def bolus(since):
    return (since >= 0) * np.exp(-KE * np.maximum(since, 0)) / 2


def infused(since, duration):
    """At a rate of 1."""
    return (np.exp(-KE * np.maximum(since - duration, 0)) - np.exp(-KE * np.maximum(since, 0))) / KE / 2


def subject(who, doses, curve, times=(0.4, 1.1, 2.5, 5.9, 9, 13, 30)):
    rows = [(float(dose.split(",")[0]), 0, f"{who},{dose}") for dose in doses]
    rows += [(t, 1, f"{who},{t},.,{curve(t):.12g},0,2,.,.,.,.") for t in times]
    return "".join(row + "\n" for _, _, row in sorted(rows))


def study(text, tmp_path, **keys):
    (file := tmp_path / "data.csv").write_text(text)
    keys = {"layout": "nonmem", "compartments": ["gut", "central"], "parameters": PARAMETERS} | keys
    return gs.Study(**{"equations": EQUATIONS, "data": file, "fit": {"nets": False}} | keys)


def every_kind(share=1.0, lag=0.0):
    def by_mouth(*times):
        return lambda t: 100 * share * oral(t - lag - np.array(times)).sum()

    return HEADER + "".join(
        [
            subject(1, ["0,100,0,1,1,.,.,.,."], by_mouth(0)),
            subject(2, ["0,100,0,1,1,.,0.5,20,."], by_mouth(*0.5 * np.arange(21))),
            subject(3, ["0,100,0,1,1,.,6,2,1"], by_mouth(*6.0 * np.arange(-500, 3))),
            subject(4, ["0,90,0,1,2,30,2,1,."], lambda t: 30 * (infused(t, 3) + infused(t - 2, 3))),
            subject(
                5, ["0,40,0,1,2,.,.,.,.", "9,70,0,1,2,.,.,.,."], lambda t: 40 * bolus(t) + 70 * bolus(t - 9)
            ),
            subject(
                6,
                ["0,40,0,1,2,.,.,.,.", "6,100,0,4,1,.,.,.,."],
                lambda t: 40 * bolus(t) if t < 6 else by_mouth(6)(t),
            ),
            subject(7, ["0,60,0,1,2,30,8,.,1"], lambda t: 30 * infused(t + 8.0 * np.arange(400), 2).sum()),
        ]
    )


def test_every_kind_of_record_gives_the_closed_form(tmp_path):
    results = gs.analyse(fit := gs.fit(study(text := every_kind(), tmp_path))).to_dict()
    assert [results["parameters"][key]["estimate"] for key in PARAMETERS] == pytest.approx([KA, KE], rel=1e-4)
    assert all(results["checks"].values()) and "steady_state" in results["checks"]
    rows, table = pd.read_csv(io.StringIO(text)), fit.predict().table
    assert table.conc[rows.EVID == 0].to_numpy() == pytest.approx(rows.DV[rows.EVID == 0], rel=1e-3)


def test_a_lag_and_a_fraction_are_fitted(tmp_path):
    parameters = PARAMETERS | {"wait": (0, 2), "F": (0.1, 1)}
    doses = {"gut": {"lag": "wait", "fraction": "F"}}
    found = gs.analyse(gs.fit(study(every_kind(SHARE, LAG), tmp_path, parameters=parameters, doses=doses)))
    assert found.parameters.estimate.tolist() == pytest.approx([KA, KE, LAG, SHARE], rel=1e-3)


def test_too_few_doses_for_a_steady_state_are_unreliable(tmp_path):
    found = gs.analyse(gs.fit(study(every_kind(), tmp_path, steady_doses=3))).parameters
    assert set(found.verdict) == {"unreliable"} and "steady_doses" in found.next_step["ke"]


SIMPLE = "ID,TIME,AMT,DV\n1,0,100,0\n1,1,0,20\n1,2,0,25\n1,6,0,12\n"


@pytest.mark.quick
@pytest.mark.parametrize(
    "text",
    [
        SIMPLE.lower(),
        SIMPLE.replace(",", "   "),
        "#" + SIMPLE.replace(",0,2", ",.,2").replace("100,0", "100,."),
        "ID,TIME,AMT,DV,MDV,CMT\n1,0,100,0,1,gut\n1,1,0,20,0,central\n1,2,0,25,0,central\n1,6,0,12,0,central\n"
        "1,7,0,9,1,.\n",
        "C,ID,TIME,AMT,DV\n.,1,0,100,0\nC,1,0.5,50,0\n.,1,1,0,20\n.,1,2,0,25\n.,1,6,0,12\n",
    ],
)
def test_each_way_to_write_the_records_gives_the_same_data(text, tmp_path):
    data = load(study(text, tmp_path))[1]
    np.testing.assert_equal(data.measured[:, 0], [np.nan, 20, 25, 12])
    assert data.jumps.tolist() == [[100, 0], [0, 0], [0, 0], [0, 0]]


@pytest.mark.quick
def test_a_trough_is_before_the_repeated_dose_of_its_time(tmp_path):
    text = "ID,TIME,AMT,DV,II,ADDL\n1,0,100,.,0.7,5\n1,1,.,20,.,.\n1,2.1,.,25,.,.\n1,6,.,12,.,.\n"
    data = load(study(text, tmp_path))[1]
    assert data.jumps[: np.flatnonzero(data.measured[:, 0] == 25)[0], 0].sum() == 300


@pytest.mark.quick
def test_only_unused_columns_with_one_number_in_each_series_are_covariates():
    frame = pd.DataFrame(
        {"ID": [2, 2, 1, 1, 2], "TIME": [0, 1, 0, 1, 2], "AMT": [9, 0, 9, 0, 0], "DV": [0, 3, 0, 2, 1]}
    )
    frame = frame.assign(
        WT=10 * frame.ID, dose=frame.AMT, site="a", lists=[[1]] * 5, age=pd.array([1, 1, None, 2, 1])
    )
    keys = {"equations": "dx/dt = -k*x", "parameters": {"k": (0.1, 2)}, "layout": "nonmem"}
    np.testing.assert_equal(load(gs.Study(data=frame, **keys))[1].covariates, {"WT": [10, 20]})


@pytest.mark.quick
def test_censored_values_and_several_outputs(tmp_path):
    text = "ID,TIME,AMT,DV,DVID,CENS\n1,0,100,0,0,0\n1,1,0,20,1,0\n1,1,0,30,2,0\n"
    text += "1,2,0,25,1,-1\n1,6,0,1,2,1\n1,7,0,5,1,0\n"
    system, data = load(study(text, tmp_path, observed={"conc": 1, "gut": 2}))
    found = {
        name: [(value, side) for value, side in zip(values, sides, strict=True) if value > 0]
        for name, values, sides in zip(
            system.equations.measured, data.measured.T, data.censored.T, strict=True
        )
    }
    assert found == {"conc": [(20, 0), (25, 1), (5, 0)], "gut": [(30, 0), (1, -1)]}
    with pytest.raises(StudyError, match="several things"):
        load(study(text, tmp_path))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("dose", "message"),
    [
        ("0,100,0,1,1,-2,.,.,.", "fitted rate or duration"),
        ("0,.,0,1,1,.,.,.,.", "AMT is missing"),
        ("nan,100,0,1,1,.,.,.,.", "time is missing"),
        ("0,100,0,1,3,.,.,.,.", "CMT is none"),
        ("0,100,0,1,1,.,.,3,.", "II"),
        ("0,100,0,1,1,.,6,.,2", "SS = 1"),
        ("0,100,0,0,1,.,.,.,.", "no dose"),
        ("0,100,0,1,1,.,1e-9,1e12,.", "limit"),
    ],
)
def test_a_record_that_cannot_be_followed_is_refused(dose, message, tmp_path):
    with pytest.raises(StudyError, match=message):
        load(study(HEADER + subject(1, [dose], oral), tmp_path))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("dose", "keys", "cause"),
    [
        ("0,100,0,1,1,.,.,.,.", {}, "would be fitted"),
        ("0,100,.,1,1,.,6,2,.", {}, "would be left out"),
        ("0,100,.,1,1,50,.,.,.", {}, "all at once"),
        (
            "0,100,.,1,1,50,.,.,.",
            {"equations": EQUATIONS.replace("= -ka", "= RATE - ka"), "jumps": {}, "hold": "RATE"},
            "would hold",
        ),
    ],
)
def test_a_study_that_would_misread_the_records_is_refused(dose, keys, cause, tmp_path):
    plain = {
        "layout": None,
        "compartments": (),
        "time": "TIME",
        "columns": {"conc": "DV"},
        "jumps": {"gut": "AMT"},
    }
    with pytest.raises(StudyError, match=f'(?s){cause}.*layout = "nonmem"'):
        load(study(HEADER + subject(1, [dose], oral), tmp_path, **plain | keys))
