"""The evidence for a model, by Laplace's approximation."""
