"""LangGraph runs that resume and fork with their workspace. Needs the `langgraph` extra."""

from berth.langgraph._saver import BerthSaver
from berth.langgraph._tie import Tie

__all__ = ["BerthSaver", "Tie"]
