"""Arithmetic on bases, which the workflows share."""
