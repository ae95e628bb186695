"""Our own estimators and their kernels. They know nothing of tuning."""
