"""Print each lower bound of pyproject.toml as an exact pin. One that cannot be installed then fails CI."""

import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
extras = project["optional-dependencies"].values()
for group in (settings["build-system"]["requires"], project["dependencies"], *extras):
    for requirement in group:
        versions, separator, marker = requirement.partition(";")
        if ">=" in versions:
            print(versions.replace(">=", "==") + separator + marker)
