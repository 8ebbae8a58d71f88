"""Fitting one mixture from given starts, by EM or by classification EM."""
