"""The error that users see."""


class InputError(Exception):
    """Something outside the program is wrong. The message is one line that names the cause and the cure."""


def printable(value: object) -> str:
    """One line with no control characters, so that it cannot steer a terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)
