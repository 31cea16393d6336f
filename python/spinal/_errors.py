"""The exceptions."""

from ._records import Status


class Error(Exception):
    """A call or a tick failed. `status` says how, and the message names the cause and the remedy."""

    status: Status

    def __init__(self, message: str, status: Status) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type["Error"], tuple[str, Status]]:
        return type(self), (str(self), self.status)


class ArgumentError(Error, ValueError):
    """An argument is out of range, names nothing, or does not fit its port; or the object is closed."""


class FileError(Error, OSError):
    """A file is missing, or cannot be read or written."""


class Timeout(Error, TimeoutError):
    """A wait ran out of time. Nothing was cancelled."""


_CLASSES: dict[Status, type[Error]] = {
    Status.INVALID_ARGUMENT: ArgumentError,
    Status.NOT_FOUND: ArgumentError,
    Status.TENSOR_MISMATCH: ArgumentError,
    Status.IO_ERROR: FileError,
    Status.TIMEOUT: Timeout,
}


def error_for(message: str, code: int) -> Error:
    return _CLASSES.get(Status(code), Error)(message, Status(code))
