"""A worker's part in `call`, and the further values that it carries."""
