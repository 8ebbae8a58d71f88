"""From a formula and a table to columns of numbers: the terms, the usable rows, and their QR factor."""
