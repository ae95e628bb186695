"""Schemes that split rows into training and held-out parts."""
