"""Linear models with a penalty on their coefficients."""
