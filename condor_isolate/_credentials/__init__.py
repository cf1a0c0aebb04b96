"""Make a call as someone else, by a token or a proxy."""
