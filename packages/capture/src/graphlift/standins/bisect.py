"""`bisect` and `insort`."""

import sys
from typing import Any

_NEGATIVE = "lo cannot be negative" if sys.version_info >= (3, 15) else "lo must be non-negative"


def search(items: Any, item: Any, low: int, high: Any, key: Any, right: bool, insert: bool) -> Any:
    wanted = key(item) if insert and key is not None else item
    if low < 0:
        raise ValueError(_NEGATIVE)
    if high is None or high == -1:
        high = len(items)
    while low < high:
        middle = (low + high) // 2
        rank = items[middle] if key is None else key(items[middle])
        if (wanted < rank) if right else not (rank < wanted):
            high = middle
        else:
            low = middle + 1
    if not insert:
        return low
    items.insert(low, item)
    return None
