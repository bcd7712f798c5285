"""Puts a hard time limit on a blocking call."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from concurrent.futures import TimeoutError as Expired
from typing import Callable, TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """Start the call in a daemon thread and return its Future.

    Unlike an executor's thread, a daemon thread never keeps the process alive.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, call: Callable[[], T], expired: Exception) -> T:
    """Return the call's result, or raise `expired` if the call takes longer than `seconds`.

    The call runs in a thread, because socket timeouts do not cover name lookups, credential plugins or a server that
    sends its response very slowly.
    """
    try:
        return in_background(call).result(seconds)
    except Expired:
        raise expired from None
