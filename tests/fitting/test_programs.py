"""Numbers are arguments of the compiled programs, so editing them compiles nothing."""

import jax
import jax.monitoring
import pytest

import greyscape as gs
from benchmarks.trust.systems import SYSTEMS


@pytest.mark.slow
def test_editing_numbers_compiles_nothing():
    system, lowered = SYSTEMS["pendulum"], []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            lowered.append(details["fun_name"])

    def run(seed, high, weight):
        study = system.study(
            seed, parameters={"w2": [0.5, high]}, regularizers={"mix": f"norm + {weight}*corr"}
        )
        gs.analyse(gs.fit(study)).to_dict()
        # The report draws the rivals' formulas, which other data may change.
        gs.analyse(gs.fit(study.replace(analysis={"explain": False}))).to_html()

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        run(0, 2.0, 0.5)
        assert lowered
        lowered.clear()
        run(1, 2.5, 0.1)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert lowered == []
