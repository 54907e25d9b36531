"""The error that users see."""


class InputError(Exception):
    """Something outside the program is wrong. The message is one line that names the cause and the cure."""
