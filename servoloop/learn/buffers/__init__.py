"""Where steps wait to be learned from."""
