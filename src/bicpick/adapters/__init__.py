"""Other libraries' fitted models, scored on one scale.

No module here imports statsmodels or scikit-learn. Models are recognised by the name of their exact
class, and read through their own attributes.
"""
