"""The `io` through which run scripts log."""

from typing import Any

from tickwise.errors import InputError
from tickwise.runtime.launchers import launch

__all__ = ["io"]


class _Log:
    def log_info(self, message: str, *arguments: Any, **options: Any) -> None:
        if launch().rank == 0:
            print(message, flush=True)

    log_warning = log_error = log_info

    def log_debug(self, message: str, *arguments: Any, **options: Any) -> None:
        pass

    def log_exception(self, message: str) -> None:
        raise InputError(message)


io = _Log()
"""`log_info`, `log_warning` and `log_error` print on rank 0, and `log_exception` raises an `InputError`."""
