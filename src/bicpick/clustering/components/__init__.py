"""The distribution of the rows within one cluster. `base.Component` is the interface."""
