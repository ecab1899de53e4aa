"""Ready studies, each with its data simulated or fetched from where its authors published it."""

from greyscape.examples.catalogue import names, write

__all__ = ["names", "write"]
