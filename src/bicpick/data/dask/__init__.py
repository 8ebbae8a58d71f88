"""The only code that calls Dask to reach rows. Tasks use it through `data.rows`."""
