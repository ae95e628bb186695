"""One module per family of methods, and the registry."""
