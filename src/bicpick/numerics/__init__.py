"""Optimisation, linear algebra and special functions that know nothing of any model."""
