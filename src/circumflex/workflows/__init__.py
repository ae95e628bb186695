"""The calls that users make: validate, plan, run, choose, refit."""
