"""Which family of distributions describes one column of values?"""
