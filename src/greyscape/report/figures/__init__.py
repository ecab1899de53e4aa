"""Every figure, as a plain Plotly dict. The page and Python show the same ones."""
