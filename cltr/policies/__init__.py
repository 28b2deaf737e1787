"""Ranking policies with exact exposures, and what a log says about its logging policy."""
