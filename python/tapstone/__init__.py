"""Replays model calls from tapstone's recordings under pytest. `docs/recordings.md` is its manual."""

from ._calls import Call, Calls
from ._script import Script

__all__ = ["Call", "Calls", "Script"]
