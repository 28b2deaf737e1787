"""Benchmarks and the papers' experiments. Run one as `python -m scripts.NAME`."""
