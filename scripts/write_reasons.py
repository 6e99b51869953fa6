"""Write docs/reasons.md from the registry in graphlift/reasons.py."""

import html
from pathlib import Path

from graphlift.reasons import Cause, Explained, Fallback, Reason

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reasons.md"
_OPENING = """\
<!-- Written by scripts/write_reasons.py. Edit graphlift/reasons.py, and run that again. -->

# Reasons and remedies

Each finding of a [report](explain.md) has one of these as its `code`. A remedy that would edit
[an installed package](explain.md#in-an-installed-package) gives way to another."""
_SECTIONS: list[tuple[str, str, type[Explained]]] = [
    ("Breaks", "Why a graph ended. With `fullgraph=True`, each is an error.", Reason),
    ("Recaptures", "Why a place was captured again. NAME stands for what changed.", Cause),
    ("Fallbacks", "Why code ran as plain Python, besides a break that hands over.", Fallback),
]


def page() -> str:
    blocks = [_OPENING]
    for title, summary, registry in _SECTIONS:
        rows = [f"| `{one.name}` | {_cell(one.text)} | {_cell(one.remedy)} |" for one in registry]
        table = ["| Code | What happened | Remedy |", "|---|---|---|", *rows]
        blocks += [f"## {title}", summary, "\n".join(table)]
    return "\n\n".join(blocks) + "\n"


def _cell(text: str) -> str:
    return html.escape(text, quote=False).replace("|", r"\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
