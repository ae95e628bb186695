"""Text, plots and HTML, drawn from results. No statistics are computed here."""
