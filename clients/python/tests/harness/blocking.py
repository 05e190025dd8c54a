"""Lets one test run against both forms of the API, by driving the async one from plain code."""

import asyncio
import inspect
import threading
from contextlib import contextmanager


@contextmanager
def blocking(thing):
    """Gives `thing` with the sync form's manners. Its calls run on an event loop in a thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield _Blocking(loop, thing)
    finally:
        asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Blocking:
    def __init__(self, loop, thing):
        self._loop, self._thing = loop, thing

    def _wrap(self, value):
        is_async = type(value).__module__.startswith("berth._async") or inspect.isasyncgen(value)
        return _Blocking(self._loop, value) if is_async or inspect.ismethod(value) else value

    def _run(self, function, *args, **kwargs):
        async def run():
            value = function(*map(_unwrap, args), **{k: _unwrap(v) for k, v in kwargs.items()})
            return await value if inspect.isawaitable(value) else value

        return self._wrap(asyncio.run_coroutine_threadsafe(run(), self._loop).result())

    def __call__(self, *args, **kwargs):
        return self._run(self._thing, *args, **kwargs)

    def __getattr__(self, name):
        return self._wrap(getattr(self._thing, name))

    def close(self):
        self._run(self._thing.aclose)

    def __enter__(self):
        return self._run(self._thing.__aenter__)

    def __exit__(self, *failure):
        return self._run(self._thing.__aexit__, *failure)

    def __iter__(self):
        return map(self._wrap, self._thing) if isinstance(self._thing, tuple) else self

    def __next__(self):
        try:
            return self._run(self._thing.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None

    def __getitem__(self, index):
        return self._wrap(self._thing[index])

    def __truediv__(self, part):
        return self._wrap(self._thing / part)

    def __eq__(self, other):
        return self._thing == _unwrap(other)

    def __str__(self):
        return str(self._thing)


def _unwrap(value):
    if isinstance(value, list):
        return [_unwrap(item) for item in value]
    return value._thing if isinstance(value, _Blocking) else value
