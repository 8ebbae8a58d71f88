"""Maximum-likelihood fits of subsets of the columns: by least squares, or by Newton's method."""
