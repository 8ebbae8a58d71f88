"""The search over counts and families that k-means and mixtures share. `driver.search` is its entry."""
