"""What the figures show, computed from a fit as plain data that JSON can hold."""
