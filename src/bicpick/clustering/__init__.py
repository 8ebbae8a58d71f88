"""How many clusters? What k-means and mixtures share, and a package for each."""
