"""Times the SDK's calls: `sdk.py sync|async SANDBOX`, and then a JSON list of words a line."""

import asyncio
import json
import sys
import time

from berth import AsyncBerth, Berth


def blocking(name: str) -> None:
    with Berth() as berth:
        sandbox = berth.sandboxes.get(name)
        for line in sys.stdin:
            work, start = json.loads(line), time.perf_counter()
            match work:
                case ["exec", *argv]:
                    sandbox.exec(argv, check=True)
                case ["upload", local, remote]:
                    sandbox.path(remote).upload(local)
                case ["download", remote, local]:
                    sandbox.path(remote).download(local)
                case _:
                    raise ValueError(work)
            print(time.perf_counter() - start, flush=True)


async def awaiting(name: str) -> None:
    async with AsyncBerth() as berth:
        sandbox = await berth.sandboxes.get(name)
        while line := await asyncio.to_thread(sys.stdin.readline):
            work, start = json.loads(line), time.perf_counter()
            match work:
                case ["exec", *argv]:
                    await sandbox.exec(argv, check=True)
                case ["upload", local, remote]:
                    await sandbox.path(remote).upload(local)
                case ["download", remote, local]:
                    await sandbox.path(remote).download(local)
                case _:
                    raise ValueError(work)
            print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    form, name = sys.argv[1:]
    if form == "sync":
        blocking(name)
    else:
        asyncio.run(awaiting(name))
