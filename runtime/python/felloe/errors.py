"""An exception for each status code. Each is also the built-in exception that fits it."""

import enum


class Code(enum.IntEnum):
    """The canonical gRPC status codes."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class FelloeError(Exception):
    """A failure reported by the runtime."""

    code: Code


class CancelledError(FelloeError, RuntimeError):
    code = Code.CANCELLED


class UnknownError(FelloeError, RuntimeError):
    code = Code.UNKNOWN


class InvalidArgumentError(FelloeError, ValueError):
    code = Code.INVALID_ARGUMENT


class DeadlineExceededError(FelloeError, TimeoutError):
    code = Code.DEADLINE_EXCEEDED


class NotFoundError(FelloeError, FileNotFoundError):
    code = Code.NOT_FOUND


class AlreadyExistsError(FelloeError, FileExistsError):
    code = Code.ALREADY_EXISTS


class PermissionDeniedError(FelloeError, PermissionError):
    code = Code.PERMISSION_DENIED


class ResourceExhaustedError(FelloeError, MemoryError):
    code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(FelloeError, RuntimeError):
    code = Code.FAILED_PRECONDITION


class AbortedError(FelloeError, RuntimeError):
    code = Code.ABORTED


class OutOfRangeError(FelloeError, IndexError):
    code = Code.OUT_OF_RANGE


class UnimplementedError(FelloeError, NotImplementedError):
    code = Code.UNIMPLEMENTED


class InternalError(FelloeError, RuntimeError):
    code = Code.INTERNAL


class UnavailableError(FelloeError, RuntimeError):
    code = Code.UNAVAILABLE


class DataLossError(FelloeError, OSError, ValueError):
    code = Code.DATA_LOSS


class UnauthenticatedError(FelloeError, PermissionError):
    code = Code.UNAUTHENTICATED


_BY_CODE = {error.code: error for error in FelloeError.__subclasses__()}
_BUILT_IN_CODES = (
    (KeyboardInterrupt, Code.CANCELLED),
    (TimeoutError, Code.DEADLINE_EXCEEDED),
    (FileNotFoundError, Code.NOT_FOUND),
    (FileExistsError, Code.ALREADY_EXISTS),
    (PermissionError, Code.PERMISSION_DENIED),
    (MemoryError, Code.RESOURCE_EXHAUSTED),
    (IsADirectoryError, Code.FAILED_PRECONDITION),
    (NotImplementedError, Code.UNIMPLEMENTED),
    (ConnectionError, Code.UNAVAILABLE),
)


def error_for(code: int, message: str) -> FelloeError:
    """The exception for a status that is not OK."""
    return _BY_CODE[Code(code)](message)


def code_for(error: BaseException) -> Code:
    """The status code that describes an exception."""
    if isinstance(error, FelloeError):
        return getattr(error, "code", Code.UNKNOWN)
    return next((code for kind, code in _BUILT_IN_CODES if isinstance(error, kind)), Code.UNKNOWN)
