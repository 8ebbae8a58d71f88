"""Searches on Dask tables. Dask schedules and recovers; these modules only say what a pass computes."""
