"""Reading table files as people save them, and writing predictions."""
