"""What the workflows return, and the model file."""
