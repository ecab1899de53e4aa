"""Explanations: the study with a few edits, fitted to the data. docs/method.md describes the search."""
