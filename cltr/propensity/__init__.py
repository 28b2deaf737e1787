"""Propensity estimation: position curve estimators, a comparison of click models and a test for drift."""
