"""Landscapes, intervals, verdicts and the missing term, as plain data."""
