"""The objects that users touch."""
