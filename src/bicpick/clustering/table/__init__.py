"""`select_clusters`: mixtures for any table."""
