"""The report that `explain` returns, and the forms in which one or several are written out."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.util import find_spec

from graphlift.report.gathering import findings_of
from graphlift.report.parts import FORMAT, Findings
from graphlift.report.text import Length, text_of
from graphlift.runtime.cache import Cache

_HINT = "For all findings, graphs and guards, use to_text(details=True) or to_html()."
_PAGE_NEEDS = {"pygments": "pygments", "fast_sugiyama": "fast-sugiyama"}


class Report(Findings):
    """What happened to a compiled function, up to the time of `explain`. Print it to read it.

    It is plain data, and keeps no object of the program alive. docs/explain.md lists its fields.
    """

    def to_text(self, full: bool = False, *, details: bool = False) -> str:
        """The summary and the findings that ran most often, on one screen.

        With `details`, every finding, and the graphs and guards in short. With `full`, all of it.
        """
        return text_of([self], Length.of(full, details), _HINT)

    def to_json(self) -> str:
        return json_of([self])

    def to_html(self) -> str:
        """One self-contained page. It needs the extra `report`."""
        return html_of([self], self.name)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str | None:
        """For Jupyter, which shows the text if this gives None."""
        if not all(map(find_spec, _PAGE_NEEDS)):
            return None
        from graphlift.report.page import framed

        return framed(self.to_html())


def report_of(cache: Cache) -> Report:
    return Report(**vars(findings_of(cache)))


def json_of(reports: Sequence[Report]) -> str:
    return json.dumps({"format": FORMAT, "functions": list(reports)}, default=vars)


def html_of(reports: Sequence[Report], title: str) -> str:
    require_page_libraries()
    from graphlift.report.page import page_of

    return page_of(reports, title)


def require_page_libraries() -> None:
    if missing := [name for module, name in _PAGE_NEEDS.items() if not find_spec(module)]:
        raise ModuleNotFoundError(
            f"the HTML report needs graphlift's extra `report`: pip install {' '.join(missing)}"
        )
