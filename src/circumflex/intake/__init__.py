"""From the user's table to checked rows: for training, and later for a trained model."""
