"""A sandbox back end for LangChain's Deep Agents. Needs the `deepagents` extra."""

from berth.deepagents._backend import BerthBackend

__all__ = ["BerthBackend"]
