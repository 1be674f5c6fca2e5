"""Names the numbers of WASI preview 1: errors, types of file, rights and flags."""

import enum
import errno
from typing import Final


class Errno(enum.IntEnum):
    """The error numbers that a module can be given."""

    SUCCESS = 0
    ACCES = 2
    AGAIN = 6
    BADF = 8
    EXIST = 20
    FAULT = 21
    FBIG = 22
    INVAL = 28
    IO = 29
    ISDIR = 31
    LOOP = 32
    MFILE = 33
    NAMETOOLONG = 37
    NOENT = 44
    NOSYS = 52
    NOTDIR = 54
    NOTEMPTY = 55
    NOTSOCK = 57
    NOTSUP = 58
    PERM = 63
    ROFS = 69
    SPIPE = 70
    STALE = 72
    XDEV = 75
    NOTCAPABLE = 76

    @classmethod
    def of(cls, error: OSError) -> "Errno":
        """Returns WASI's number for an error of the host."""
        return cls.__members__.get(errno.errorcode.get(error.errno or 0, "").removeprefix("E"), cls.IO)


class Failure(Exception):
    """Ends a WASI call with the error number that is its argument."""


class FileType(enum.IntEnum):
    UNKNOWN = 0
    CHARACTER_DEVICE = 2
    DIRECTORY = 3
    REGULAR_FILE = 4
    SYMBOLIC_LINK = 7


class Right:
    """The bits that say what a descriptor may be used for. They are plain integers, since `enum.Flag` is slow."""

    DATASYNC: Final = 1 << 0
    READ: Final = 1 << 1
    SEEK: Final = 1 << 2
    SET_FLAGS: Final = 1 << 3
    SYNC: Final = 1 << 4
    TELL: Final = 1 << 5
    WRITE: Final = 1 << 6
    ADVISE: Final = 1 << 7
    ALLOCATE: Final = 1 << 8
    CREATE_DIRECTORY: Final = 1 << 9
    CREATE_FILE: Final = 1 << 10
    LINK_SOURCE: Final = 1 << 11
    LINK_TARGET: Final = 1 << 12
    OPEN: Final = 1 << 13
    READDIR: Final = 1 << 14
    READLINK: Final = 1 << 15
    RENAME_SOURCE: Final = 1 << 16
    RENAME_TARGET: Final = 1 << 17
    PATH_STAT: Final = 1 << 18
    PATH_SET_SIZE: Final = 1 << 19
    PATH_SET_TIMES: Final = 1 << 20
    STAT: Final = 1 << 21
    SET_SIZE: Final = 1 << 22
    SET_TIMES: Final = 1 << 23
    SYMLINK: Final = 1 << 24
    REMOVE_DIRECTORY: Final = 1 << 25
    UNLINK_FILE: Final = 1 << 26
    POLL: Final = 1 << 27

    ALL: Final = (1 << 28) - 1
    """Every right but those of sockets."""
    TO_CHANGE: Final = WRITE | ALLOCATE | SET_SIZE
    OF_STREAMS: Final = SET_FLAGS | STAT | POLL
    OF_FILES: Final = OF_STREAMS | TO_CHANGE | READ | SEEK | TELL | ADVISE | DATASYNC | SYNC | SET_TIMES
    OF_FOLDERS: Final = ALL & ~(TO_CHANGE | READ | SEEK | TELL | ADVISE | POLL)


APPEND: Final = 1
ALL_DESCRIPTOR_FLAGS: Final = 0b11111
"""The others ask for synchronous or non-blocking transfers, which all those of a file in memory are."""

LONGEST_NAME: Final = 255
LONGEST_PATH: Final = 4096
LARGEST_OFFSET: Final = (1 << 63) - 1
