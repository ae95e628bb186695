"""Models of one series in time: exponential smoothing, and the theta method."""
