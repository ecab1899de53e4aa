"""Results for people: the terminal summary, tables, figures and the HTML report."""
