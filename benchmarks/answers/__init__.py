"""How often greyscape gives the right answer, on problems drawn from a seeded generator."""
