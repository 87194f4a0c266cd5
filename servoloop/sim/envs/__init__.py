"""Batches of environments, as learners meet them."""
