"""Tables as input: their rows in memory or on Dask, what their columns hold, and files."""
