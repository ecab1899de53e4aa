"""What an import refuses, on a small problem written here."""

import numpy as np
import pandas as pd
import pytest

import greyscape as gs

MATH = '<math xmlns="http://www.w3.org/1998/Math/MathML">{}</math>'.format
LAW = "<apply><times/><ci>cell</ci><ci>k</ci><ci>A</ci></apply>"
MODEL = f"""<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model id="m">
<listOfCompartments><compartment id="cell" size="2"/></listOfCompartments>
<listOfSpecies><species id="A" compartment="cell" initialAmount="6"/></listOfSpecies>
<listOfParameters><parameter id="k" value="0.5"/></listOfParameters>
<listOfReactions><reaction id="decay">
<listOfReactants><speciesReference species="A" stoichiometry="2"/></listOfReactants>
<kineticLaw>{MATH(LAW)}</kineticLaw></reaction></listOfReactions></model></sbml>"""
FILES = {
    "model.xml": MODEL,
    "problem.yaml": "format_version: 1\nparameter_file: p.tsv\nproblems:\n- sbml_files: [model.xml]\n"
    "  condition_files: [c.tsv]\n  observable_files: [o.tsv]\n  measurement_files: [m.tsv]\n",
    "p.tsv": "parameterId\tparameterScale\tlowerBound\tupperBound\tnominalValue\testimate\n"
    "k\tlog10\t0.01\t9\t0.5\t1\n",
    "c.tsv": "conditionId\nc\n",
    "o.tsv": "observableId\tobservableFormula\tnoiseFormula\nseen\tA\t0.1\n",
    "m.tsv": "observableId\tsimulationConditionId\ttime\tmeasurement\nseen\tc\t1\t1.1\nseen\tc\t2\t0.4\n",
}


@pytest.fixture
def folder(tmp_path):
    (own := tmp_path / "problem").mkdir()
    for name, text in FILES.items():
        (own / name).write_text(text)
    (tmp_path / "c.tsv").write_text(FILES["c.tsv"])
    (own / "link.tsv").symlink_to(tmp_path / "c.tsv")
    return own


def test_a_bare_model_is_a_study_once_its_table_is_filled_in(folder):
    study = gs.import_model(folder / "model.xml", folder / "out")
    table = pd.read_csv(study.with_name("data.csv"))
    table["A"] = 3 * np.exp(-2 * 0.2 * table.iloc[:, 1])
    table.to_csv(study.with_name("data.csv"), index=False)
    assert gs.fit_theory(study) == pytest.approx({"k": 0.2}, rel=1e-3)
    with pytest.raises(gs.StudyError, match="in the way"):
        gs.import_model(folder / "model.xml", folder / "out")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("problem.yaml", "c.tsv", "../c.tsv", "outside the problem's folder"),
        ("problem.yaml", "c.tsv", "link.tsv", "outside the problem's folder"),
        ("problem.yaml", "[o.tsv]", "&a [o.tsv]", "aliases"),
        ("problem.yaml", "p.tsv", "!!python/name:os.getcwd ''", "not a valid PEtab problem"),
        ("problem.yaml", "[model.xml]", "[model.xml, model.xml]", "2 models"),
        ("model.xml", "<sbml ", "<!DOCTYPE sbml []><sbml ", "DOCTYPE"),
        ("model.xml", 'id="decay"', 'id="decay" fast="true"', "fast reaction"),
        (
            "model.xml",
            "</listOfParameters>",
            '<parameter id="z" value="0" constant="false"/></listOfParameters>'
            f"<listOfRules><algebraicRule>{MATH('<ci>z</ci>')}</algebraicRule></listOfRules>",
            "algebraic rule",
        ),
        ("o.tsv", "\tA\t", "\topen('ran', 'w')\t", "not a valid PEtab problem"),
        ("m.tsv", "\tc\t1", "\tother\t1", "not a valid PEtab problem"),
    ],
)
def test_it_is_refused_by_name_and_nothing_is_written(folder, monkeypatch, name, old, new, message):
    monkeypatch.chdir(folder)
    (folder / name).write_text(FILES[name].replace(old, new))
    with pytest.raises(gs.StudyError, match=message):
        gs.import_model("problem.yaml", "out")
    assert {own.name for own in folder.iterdir()} == {*FILES, "link.tsv"}
