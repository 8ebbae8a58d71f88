"""Gaussian mixtures in 14 covariance families, fitted by EM from many starts.

Inside this package a mixture is one array of shape (clusters, d + 1, d + 1), for d columns:
`[c, :d, :d]` is a covariance, `[c, d, :d]` a mean less the columns' offsets, and `[c, d, d]` a weight.
What the weights lack of 1 belongs to the noise. `components.py` packs and unpacks such arrays.
"""
