"""Figures, reports and exported tables. They present results and compute none."""
