"""What `python -m graphlift cache` prints."""

from __future__ import annotations

from graphlift.backends.store import Entry, Store, size_limit
from graphlift.report.wording import counted


def cache_text(store: Store, clears: bool) -> str:
    if store.folder.exists():
        store.check()
    entries = store.entries()
    if clears:
        store.clear()
        return f"Removed {_amount(entries)} from {store.folder}"
    lines = [f"{store.folder}: {_amount(entries)}, of at most {size_limit() >> 20:,} MB"]
    for compiler in sorted({entry.compiler for entry in entries}):
        lines.append(f"  {compiler}: {_amount([e for e in entries if e.compiler == compiler])}")
    return "\n".join(lines)


def _amount(entries: list[Entry]) -> str:
    return (
        f"{counted(len(entries), 'file')} with {sum(one.size for one in entries) / 2**20:,.2f} MB"
    )
