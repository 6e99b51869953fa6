"""`heapq`, with the comparisons of its C version in the same order."""

from typing import Any


def _rise(heap: list[Any], top: int, at: int) -> None:
    while at > top and heap[at] < heap[parent := (at - 1) // 2]:
        heap[at], heap[parent], at = heap[parent], heap[at], parent


def _sink(heap: list[Any], top: int) -> None:
    at, end = top, len(heap)
    while (child := 2 * at + 1) < end:
        if child + 1 < end and not heap[child] < heap[child + 1]:
            child += 1
        heap[at], heap[child], at = heap[child], heap[at], child
    _rise(heap, top, at)


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1)


def heapreplace(heap: list[Any], item: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


def heappop(heap: list[Any]) -> Any:
    last = heap.pop() if heap else heapreplace(heap, None)
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: list[Any], item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any]) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top)
