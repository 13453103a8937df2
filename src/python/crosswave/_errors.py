"""The library's statuses as exceptions."""


class Error(RuntimeError):
    """A call failed. The message is the library's."""


class InvalidArgumentError(Error, ValueError):
    """The call breaks a rule of the operation."""


class BadIndexError(InvalidArgumentError, IndexError):
    """A kernel met an index, an offset or a length out of range, or more data than its output holds."""


class UnsupportedError(Error, NotImplementedError):
    """The call is beyond a stated limit, or asks for an option that the library lacks."""


class DeviceError(Error):
    """There is no GPU, the build has no code for it, or its runtime reported a failure."""


class OutOfMemoryError(Error, MemoryError):
    """The library could not allocate memory."""


def error_type(status: int) -> type[Error]:
    """The exception for a `cw_status`."""
    return {
        1: InvalidArgumentError,
        2: UnsupportedError,
        3: InvalidArgumentError,
        4: DeviceError,
        5: DeviceError,
        6: DeviceError,
        7: OutOfMemoryError,
    }.get(status, Error)
