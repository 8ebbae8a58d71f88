"""Which predictors? Best subsets and model averaging for linear and generalised linear models.

`select` joins four stages: a design (`formula`, `encoding`, `design`), a summary of its rows (`summary`,
`aliasing`, `fitters`), a search over the allowed models (`space`, `search`), and the `result`.
"""
