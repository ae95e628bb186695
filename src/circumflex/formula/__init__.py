"""R's formula syntax, to a design matrix."""
