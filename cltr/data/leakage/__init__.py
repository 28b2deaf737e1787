"""Statistical tests for columns that leak the click or the position."""
