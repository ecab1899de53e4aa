"""The list of examples, and the writing of one into a folder."""

import io
from importlib import import_module, resources
from pathlib import Path
from typing import Any

from greyscape.study.errors import StudyError

# Each example's study is studies/NAME.toml, and its files come from the function NAME of the module
# given here. The module is imported on demand, so that listing the examples is instant.
_EXAMPLES = {
    "damped_pendulum": ("simulated", "A pendulum whose theory leaves out the damping (simulated)"),
    "toy": ("simulated", "A sine with a missing cosine: three beliefs, three answers (simulated)"),
    "epidemic": ("simulated", "Weekly counts of an outbreak in which people grow careful (simulated)"),
    "shifted_pendulums": ("populations", "Pendulums whose tests lie outside the fitted range (simulated)"),
    "lynx_hare": ("recorded", "Lotka-Volterra on 21 years of Hudson's Bay pelts"),
    "pendulum": ("recorded", "Gravity from a pendulum under an unknown controller"),
    "predator_prey": ("recorded", "Algae and rotifers, with rates read off each 11-day window"),
    "ball_drops": ("recorded", "Gravity from a filmed falling ball, with the drag left out"),
    "theophylline": ("recorded", "Drug absorption in 12 subjects, with hidden compartments"),
    "phenobarbital": ("recorded", "A population of 59 newborns, from NONMEM's dosing records"),
    "building": ("recorded", "A building's heat loss, from hourly inputs with dates"),
    "tanks": ("recorded", "Two tanks with a hidden level and an overflow"),
    "emps": ("recorded", "The mass of a positioning drive, with its dry friction left out"),
    "silverbox": ("recorded", "An electronic spring that stiffens, from 65,000 rows"),
    "stat5": ("recorded", "A stiff signalling network seen through three ratios"),
    "reaction_diffusion": ("fields", "Two diffusing fields with an unknown reaction (simulated)"),
    "damped_wave": ("fields", "A wave's speed, with the damping left out (simulated)"),
}


def names() -> dict[str, str]:
    """Each example's name, with one line about it."""
    return {name: description for name, (_, description) in _EXAMPLES.items()}


def write(name: str, folder: str | Path, seed: int = 0, **settings: Any) -> Path:
    """Write an example's study and data into `folder`, and return the path of its study.toml.

    `seed` draws the simulated data or shuffles the split, and `settings` go to the example's own
    function, as `series=5` does to `simulated.damped_pendulum`. If a file is already there with
    other contents, nothing is written.
    """
    if name not in _EXAMPLES:
        raise StudyError(f"There is no example named `{name}`. The examples are {', '.join(_EXAMPLES)}.")
    build = getattr(import_module(f"{__package__}.{_EXAMPLES[name][0]}"), name)
    study = (resources.files(__package__) / "studies" / f"{name}.toml").read_bytes()
    folder = Path(folder)
    contents = {"study.toml": study, **build(seed=seed, **settings)}
    files = {folder / file: _encode(content) for file, content in contents.items()}
    try:
        for path, data in files.items():
            if path.exists() and path.read_bytes() != data:
                raise StudyError(
                    f"{path} already exists, and differs from the example's. "
                    "Move it away, or write the example into another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for path, data in files.items():
            if not path.exists():
                path.write_bytes(data)
    except OSError as error:
        raise StudyError(f"Cannot write {error.filename or folder}: {error.strerror}.") from error
    return folder / "study.toml"


def _encode(content: Any) -> bytes:
    """A dict of arrays as .npz, a frame as CSV, and bytes as they are."""
    if isinstance(content, bytes):
        return content
    if isinstance(content, dict):
        import numpy as np

        buffer = io.BytesIO()
        np.savez(buffer, **content)
        return buffer.getvalue()
    return content.to_csv(index=False, float_format="%.10g", lineterminator="\n").encode()
