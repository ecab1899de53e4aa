"""The public data are cut as their papers cut them."""

import numpy as np
import pandas as pd
import pytest

from greyscape.examples import recorded

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("public_data")]


def test_pendulum_has_the_published_windows(public_data):
    data, test = recorded.pendulum().values()
    assert [(table.groupby("episode").size() - 10).sum() for table in (data, test)] == [3600 + 2700, 2700]
    assert set(data.episode).isdisjoint(test.episode)
    with np.load(public_data / "pendulum/expert_pendulum.npz") as source:
        first = np.flatnonzero(source["episode_starts"])[70]
        np.testing.assert_array_equal(test[["c", "s", "omega"]][:100], source["obs"][first : first + 100])


def test_predator_prey_has_the_published_windows():
    data, test = recorded.predator_prey().values()
    assert [data.window.nunique(), test.window.nunique()] == [1467 + 81, 83]
    first_days = pd.concat([data, test]).query("window == 'C2-0'")[["t", "x", "y"]][:2]
    np.testing.assert_allclose(first_days, [[0, 0.5 * 1.63, 0.02 * 0.6], [1, 0.5 * 0.8, 0.02 * 0.4]])
    assert set(recorded.predator_prey(seed=1)["test.csv"].window) != set(test.window)


def test_the_split_by_experiment_shares_no_experiment():
    tables = recorded.predator_prey(seed=2, split="experiment").values()
    fitted, tested = ({label.split("-")[0] for label in table.window} for table in tables)
    assert (fitted, tested) == ({"C1", "C2", "C4", "C5", "C6", "C8", "C9", "C10"}, {"C3"})


def test_the_tanks_records_are_not_mixed():
    data, test = recorded.tanks().values()
    np.testing.assert_array_equal([data.iloc[0], test.iloc[0]], [[3.2567, 5.205], [0.97619, 4.9728]])
