"""Exporters from a ranker to the formats of serving engines."""
