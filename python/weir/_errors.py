"""The exceptions. The extension raises them by name."""

import operator


class Error(RuntimeError):
    """The base of every weir exception."""


class OutOfMemory(Error, MemoryError):
    """The message has the request, and the bytes that are live, waiting and held."""


class InvalidArgument(Error, ValueError):
    """A bad size, setting, device or stream, or a closed Buffer."""


class NotSupported(Error):
    """The driver, the device or the resource lacks what was asked for."""


class CaptureError(Error):
    """The call does not fit the state of a stream capture, which is left intact."""


class DriverError(Error):
    """The driver call named `call` failed with the CUresult `code`."""

    def __init__(self, message: str, call: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.call = call
        self.code = code


def in_range(what: str, value: int, low: int = 0, high: int = 2**64 - 1) -> int:
    """The extension would only say that no overload fits."""
    number = operator.index(value)
    if not low <= number <= high:
        raise InvalidArgument(f"{what} must be from {low} to {high}, and {number} is not")
    return number
