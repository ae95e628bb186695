"""The web app: a page on this machine that takes a table to predictions."""
