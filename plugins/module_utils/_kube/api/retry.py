"""The retry policy that all API requests share."""

from __future__ import annotations

import random
import time
from dataclasses import dataclass
from typing import Callable, TypeVar

from .errors import ApiError, Silence, Unreachable

T = TypeVar("T")


@dataclass(frozen=True)
class RetryPolicy:
    patience: float = 120  # seconds; longer than a restart of the API server
    patience_before_contact: float = 2  # seconds; a wrong address should fail at once
    first_delay: float = 0.05
    longest_delay: float = 4

    def run(self, attempt: Callable[[], T], patience: Callable[[Exception], float]) -> T:
        """Call `attempt` until it succeeds, with exponential backoff, and return its result.

        `patience` returns for how many seconds, counted from the first attempt, an error is worth retrying.
        """
        started, delay = time.monotonic(), self.first_delay
        while True:
            try:
                return attempt()
            except (ApiError, Unreachable) as error:
                left = patience(error) - (time.monotonic() - started)
                if left <= 0:
                    raise
                asked = error.retry_after if isinstance(error, ApiError) else 0
                time.sleep(min(left, max(asked, random.uniform(delay / 2, delay))))
                delay = min(delay * 2, self.longest_delay)

    def for_request(self, error: Exception, contacted: bool) -> float:
        """Return for how many seconds to retry after this error.

        `contacted` means the server answered before.
        """
        if isinstance(error, ApiError):
            transient = error.status == 429 or error.status >= 500
        else:
            transient = isinstance(error, Unreachable) and error.transient
        if not transient or (isinstance(error, Silence) and not contacted):
            return 0
        throttled = isinstance(error, ApiError) and error.status == 429
        return self.patience if contacted or throttled else self.patience_before_contact

    def for_conflict(self, error: Exception) -> float:
        """Return for how many seconds to retry an update after this error: zero unless it is a 409 Conflict."""
        return self.patience if isinstance(error, ApiError) and error.status == 409 else 0
