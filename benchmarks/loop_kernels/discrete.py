"""Checksums, sorting, searching and graphs."""

import numpy as np

from .registry import kernel


def crc_table():
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ 0xEDB88320, table >> 1)
    return table


CRC_TABLE = crc_table()


@kernel(lambda rng, seed: (rng.integers(0, 256, 120_000 + seed, dtype=np.uint8),))
def crc32(data):
    crc = np.uint32(0xFFFFFFFF)
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@kernel(lambda rng, seed: (rng.bytes(45_000 + seed),))
def crc16_bitwise(data, polynomial=0x1021):
    crc = 0xFFFF
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            if crc & 0x8000:
                crc = ((crc << 1) ^ polynomial) & 0xFFFF
            else:
                crc = (crc << 1) & 0xFFFF
    return crc


@kernel(lambda rng, seed: (rng.bytes(450_000 + seed),))
def adler32(data):
    a, b = 1, 0
    for byte in data:
        a = (a + byte) % 65521
        b = (b + a) % 65521
    return (b << 16) | a


@kernel(lambda rng, seed: (rng.integers(0, 256, 220_000 + seed, dtype=np.uint8),))
def fletcher16(data):
    low = high = 0
    for i in range(len(data)):
        low = (low + int(data[i])) % 255
        high = (high + low) % 255
    return high * 256 + low


def sift_down(heap, root, end):
    while 2 * root + 1 < end:
        child = 2 * root + 1
        if child + 1 < end and heap[child] < heap[child + 1]:
            child += 1
        if heap[root] >= heap[child]:
            return
        heap[root], heap[child] = heap[child], heap[root]
        root = child


@kernel(lambda rng, seed: (rng.random(5_000 + seed),))
def heapsort(a):
    for root in range(len(a) // 2 - 1, -1, -1):
        sift_down(a, root, len(a))
    for end in range(len(a) - 1, 0, -1):
        a[0], a[end] = a[end], a[0]
        sift_down(a, 0, end)


@kernel(lambda rng, seed: (rng.integers(0, 10_000, 1_600 + seed).tolist(),))
def insertion_sort(items):
    for i in range(1, len(items)):
        key = items[i]
        j = i - 1
        while j >= 0 and items[j] > key:
            items[j + 1] = items[j]
            j -= 1
        items[j + 1] = key


def bisect(xs, x):
    low, high = 0, len(xs) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if xs[middle] > x:
            high = middle
        else:
            low = middle
    return low


@kernel(lambda rng, seed: (np.sort(rng.random(999)), rng.random(999), rng.random(20_000 + seed)))
def table_lookup(xs, ys, queries):
    out = np.empty(len(queries))
    for at, x in enumerate(queries):
        i = bisect(xs, x)
        t = (x - xs[i]) / (xs[i + 1] - xs[i])
        out[at] = (1 - t) * ys[i] + t * ys[i + 1]
    return out


@kernel(lambda rng, seed: (400_000 + 100 * seed,))
def sieve(limit):
    is_prime = np.ones(limit + 1, dtype=np.bool_)
    primes = []
    for n in range(2, limit + 1):
        if is_prime[n]:
            primes.append(n)
            is_prime[n * n :: n] = False
    return primes


@kernel(lambda rng, seed: (rng.integers(0, 25_000 + seed, (25_000 + seed, 4)), seed))
def breadth_first(neighbours, source):
    depth = np.full(len(neighbours), -1)
    depth[source] = 0
    queue, head = [source], 0
    while head < len(queue):
        node = queue[head]
        head += 1
        for other in neighbours[node]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


@kernel(lambda rng, seed: (rng.random((2_000 + seed, 2_000 + seed)), seed))
def dijkstra(lengths, source):
    n = len(lengths)
    distance, previous = np.full(n, np.inf), np.full(n, -1)
    visited = np.zeros(n, dtype=np.bool_)
    distance[source] = 0
    for _ in range(n):
        node = np.argmin(np.where(visited, np.inf, distance))
        visited[node] = True
        through = distance[node] + lengths[node]
        shorter = ~visited & (through < distance)
        distance[shorter] = through[shorter]
        previous[shorter] = node
    return distance, previous
