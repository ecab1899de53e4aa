"""Equations as JAX functions: theory, networks, grid operators, integration and terms."""
