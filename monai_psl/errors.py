"""Errors that are the user's to mend. Each message gives the cause and the cure."""


class PslError(Exception):
    """A problem with the data, a model or a run. The command line exits with status 1."""


class UsageError(PslError):
    """A wrong call. The command line exits with status 2."""


class ScanError(PslError):
    """One scan cannot be read or written. The others in a batch go on."""


def printable(text: object) -> str:
    """A message that cannot steer a terminal, or pass for two: all its lines but the first are indented.

    File names may hold escape codes and line breaks, and need not be valid text.
    """
    lines = str(text).replace("\n  ", "\n").split("\n")
    return "\n  ".join("".join(letter if letter.isprintable() else "?" for letter in line) for line in lines)
