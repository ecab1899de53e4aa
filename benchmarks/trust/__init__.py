"""How often greyscape's verdicts, intervals and named terms are right, on systems with a known truth."""
