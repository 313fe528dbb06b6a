"""The exit status of a command."""

from enum import IntEnum


class Status(IntEnum):
    CLEAN = 0
    FAILED = 1
    WRONG_CALL = 2
    INCOMPLETE = 3
    INTERRUPTED = 130
