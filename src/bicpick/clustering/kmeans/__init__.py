"""k-means over a whole range of counts, scored by the likelihood of each partition."""
