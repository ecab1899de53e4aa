"""PEtab's own test suite, and the benchmark collection's likelihoods."""

import numpy as np
import pandas as pd
import pytest
import yaml

import greyscape as gs

REFUSED = {"v2.0.0/0024": "cauchy", "v2.0.0/0025": "not finite"}
CASES = [f"v1.0.0/{k:04}" for k in range(1, 21)] + [f"v2.0.0/{k:04}" for k in range(1, 33) if k != 19]
ALWAYS = ("v1.0.0/0006", "v1.0.0/0010", "v1.0.0/0016", "v2.0.0/0016", "v2.0.0/0023", "v2.0.0/0024")
"""One of each mechanism. The others are slow only together."""
REFERENCES = {
    "Boehm_JProteomeRes2014": -138.222,
    "Crauste_CellSystems2017": -190.964,
    "Elowitz_Nature2000": 63.203,
    "Sneyd_PNAS2002": 319.792,
    "Brannmark_JBC2010": -141.889,
    "Bruno_JExpBot2016": 46.688,
    "Armistead_CellDeathDis2024": 301.916,
    "Schwen_PONE2014": -943.999,
}
"""From AMICI's tests, and from the collection's own simulations."""


def _in_order(table, keys):
    return table.sort_values([*keys, "simulation"]).simulation.to_numpy()


@pytest.mark.parametrize(
    "case", [own if own in ALWAYS else pytest.param(own, marks=pytest.mark.slow) for own in CASES]
)
def test_a_case_matches_its_solution(case, public_data, tmp_path):
    folder = public_data / "petab" / "suite" / case
    source = folder / f"_{folder.name}.yaml"
    if case in REFUSED:
        with pytest.raises(gs.StudyError, match=REFUSED[case]):
            gs.import_model(source, tmp_path)
        assert not list(tmp_path.iterdir())
        return
    study, solution = (
        gs.import_model(source, tmp_path),
        yaml.safe_load((folder / f"_{folder.name}_solution.yaml").read_text()),
    )
    assert gs.log_likelihood(study) == pytest.approx(solution["llh"], abs=solution["tol_llh"])
    simulated, data = gs.simulate(study), pd.read_csv(tmp_path / "data.csv")
    names = list(simulated.columns[2:])
    ours = simulated[names].where(data[names].notna()).assign(time=simulated.t)
    ours = ours.melt("time", var_name="observableId", value_name="simulation").dropna()
    theirs = pd.read_csv(folder / "_simulations.tsv", sep="\t")
    keys = ["observableId", "time"]
    np.testing.assert_allclose(
        _in_order(ours, keys), _in_order(theirs, keys), atol=solution["tol_simulations"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCES)
def test_a_problem_has_its_reference_likelihood(name, public_data, tmp_path):
    study = gs.import_model(public_data / "petab" / "problems" / name / f"{name}.yaml", tmp_path)
    assert gs.log_likelihood(study) == pytest.approx(REFERENCES[name], abs=0.01)
