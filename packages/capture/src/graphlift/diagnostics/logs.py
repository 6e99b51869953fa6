"""The loggers, and the variable GRAPHLIFT_LOG that switches their topics on."""

from __future__ import annotations

import functools
import logging
import os
import sys

logger = logging.getLogger("graphlift")
TOPICS = {name: logger.getChild(name) for name in ("breaks", "recaptures", "guards", "graphs")}


class _StandardError(logging.Handler):
    """It writes to whatever `sys.stderr` is at the time, as a notebook or a test may replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(f"[{record.name}] {record.getMessage()}", file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


_HANDLER = _StandardError()


def wanted(topic: str) -> logging.Logger | None:
    """The topic's logger if it is on. Ask before building a message."""
    return TOPICS[topic] if TOPICS[topic].isEnabledFor(logging.DEBUG) else None


def follow_environment() -> None:
    _switch(os.environ.get("GRAPHLIFT_LOG", ""))


@functools.lru_cache(maxsize=1)
def _switch(setting: str) -> None:
    chosen = {word.strip().lower() for word in setting.split(",")} - {""}
    if unknown := sorted(chosen - {*TOPICS, "all"}):
        raise ValueError(
            f"GRAPHLIFT_LOG has the unknown topic {', '.join(map(repr, unknown))}; "
            f"choose from {', '.join(TOPICS)} or all, with commas between them"
        )
    for name, topic in TOPICS.items():
        if chosen & {name, "all"}:
            topic.addHandler(_HANDLER)
            topic.setLevel(logging.DEBUG)
            topic.propagate = False
        elif _HANDLER in topic.handlers:
            topic.removeHandler(_HANDLER)
            topic.setLevel(logging.NOTSET)
            topic.propagate = True
