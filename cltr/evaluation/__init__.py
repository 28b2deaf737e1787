"""Off-policy estimators, their intervals and the verdict."""
