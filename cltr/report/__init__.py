"""Typed reports, and their rendering as JSON, HTML and console output."""
