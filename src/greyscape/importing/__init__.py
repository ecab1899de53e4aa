"""PEtab problems and SBML models, written out as ordinary studies. It needs the extra `petab`."""
