"""The distributions of each kind of column within a component."""
