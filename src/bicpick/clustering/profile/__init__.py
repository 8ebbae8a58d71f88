"""What the clusters are: `tallies` counts, `breakdown` compares and ranks, `sentences` and `tables` present."""
