"""Rank weights, losses, metrics, scorers and the saved ranker."""
