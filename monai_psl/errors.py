"""Errors that are the user's to mend. Each message gives the cause and the cure."""


class PslError(Exception):
    """A problem with the data, a model or a run. The command line exits with status 1."""


class UsageError(PslError):
    """A wrong call. The command line exits with status 2."""


class ScanError(PslError):
    """One scan cannot be read or written. The others in a batch go on."""


def printable(text: object) -> str:
    """Text that cannot steer a terminal. File names may hold escape codes, and need not be valid text."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in str(text))
