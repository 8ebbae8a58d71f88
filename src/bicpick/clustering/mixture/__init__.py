"""`select_mixture`: Gaussian and Student t mixtures in 14 covariance families."""
