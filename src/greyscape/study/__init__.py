"""What the user asks: the schema, the formulas and the roles of names."""
