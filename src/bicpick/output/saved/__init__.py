"""Models as versioned JSON: one file for each kind, which both writes and reads it."""
