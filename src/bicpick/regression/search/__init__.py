"""Which subsets to fit: enumeration, branch and bound, local search, MCMC and screening."""
