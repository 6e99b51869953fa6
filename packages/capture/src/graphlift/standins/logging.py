"""`Logger.isEnabledFor`."""

from typing import Any


def is_enabled_for(logger: Any, level: int) -> Any:
    """The logger's own answer, without the lock that it takes to remember it."""
    if logger.disabled:
        return False
    if level in logger._cache:
        return logger._cache[level]
    return logger.manager.disable < level and level >= logger.getEffectiveLevel()
