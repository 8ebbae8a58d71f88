"""Which predictors? Best subsets and model averaging for linear and generalised linear models.

`select` joins the stages: a `design` from the formula and the rows, one of the `families` with its `fitters`,
a `search` over the allowed models (`model_space`), and the `results`.
"""
