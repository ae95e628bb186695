"""Preprocessing steps and column filters."""
