"""Fits, criteria, rankings and notes: what every task returns."""
