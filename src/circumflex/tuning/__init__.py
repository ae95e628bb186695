"""Grids, the plan of jobs, the one runner, selection and racing."""
