import asyncio
import time

PATIENCE = 60


def eventually(what, condition):
    """Returns what `condition` gives once that is true, and fails the test if it never is."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.02)
    return value


async def async_eventually(what, condition):
    """The same for a blocking `condition`, while the event loop runs on."""
    return await asyncio.to_thread(eventually, what, condition)
