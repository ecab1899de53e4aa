"""The `greyscape` command: a thin layer over the Python API."""

from greyscape.cli.main import main

__all__ = ["main"]
