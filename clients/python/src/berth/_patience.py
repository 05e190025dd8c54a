"""When to try again, and when to give up."""

import random
import time

from berth._status import Unreached
from berth.errors import BerthError, DeadlineExceeded, RateLimited, Unavailable

_FIRST_DELAY = 0.02
_LONGEST_DELAY = 0.5
# A gateway that never answered is more likely a wrong address than an outage.
_RETRY_UNREACHED_FOR = 0.5


class Contact:
    """What a client knows of its gateway."""

    def __init__(self, retry_for: float) -> None:
        self.retry_for = retry_for
        self.reached = False


class Patience:
    """Paces the attempts at one piece of work.

    Time counts from the first failure, so that a long call is retried as well as a short one.
    """

    def __init__(self, contact: Contact) -> None:
        self._contact = contact
        self.reset()

    def reset(self) -> None:
        """The work has made progress, so its next failure begins a new outage."""
        self._first_failure: float | None = None
        self._delay = _FIRST_DELAY

    def delay(self, error: BerthError) -> float:
        """The seconds until the next attempt. Raises `error` if there is to be none."""
        self._contact.reached |= not isinstance(error, Unreached)
        limit = self._contact.retry_for
        if not self._contact.reached:
            limit = min(limit, _RETRY_UNREACHED_FOR)
        now = time.monotonic()
        if self._first_failure is None:
            self._first_failure = now
        left = limit - (now - self._first_failure)
        asked = error.retry_after if isinstance(error, RateLimited) else 0
        if not isinstance(error, Unavailable | DeadlineExceeded | RateLimited) or left <= asked:
            raise error
        # On top of what was asked, so that callers who were refused together return apart.
        delay = asked + self._delay * random.uniform(1, 2)
        self._delay = min(2 * self._delay, _LONGEST_DELAY)
        return min(delay, left)
