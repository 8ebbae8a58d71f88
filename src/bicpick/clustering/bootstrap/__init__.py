"""The parametric bootstrap of any mixture: tests of each count against one fewer, and intervals for parameters."""
