"""The one error that users are meant to see."""


class InputError(ValueError):
    """Invalid input in the user's files or config. The message names the file, the row and the remedy."""
