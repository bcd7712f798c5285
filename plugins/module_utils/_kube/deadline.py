"""A hard limit on a blocking call."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from concurrent.futures import TimeoutError as Expired
from typing import Callable, TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one never keeps the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, call: Callable[[], T], expired: Exception) -> T:
    """Socket timeouts miss name lookups, credential plugins and a server that drips bytes, so wait on a thread."""
    try:
        return in_background(call).result(seconds)
    except Expired:
        raise expired from None
