"""What `select_regression` returns."""
