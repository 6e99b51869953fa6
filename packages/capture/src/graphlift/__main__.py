"""`python -m graphlift`, with the commands `run`, `explain` and `cache`."""

from __future__ import annotations

import argparse
import atexit
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from graphlift import __version__, api
from graphlift.backends.store import Store
from graphlift.compiled import all_caches
from graphlift.diagnostics.logs import follow_environment
from graphlift.import_hooks import after_import
from graphlift.report.disk_cache import cache_text
from graphlift.report.text import Length, text_of
from graphlift.report.whole import Report, html_of, json_of, report_of, require_page_libraries
from graphlift.runtime.cache import Cache

_HINT = "For all findings, graphs and guards, add --details or --html FILE before the script."


class _Collector:
    """It keeps each compiled function alive, as one that was freed could no longer be explained."""

    def __init__(self) -> None:
        self._kept: dict[Cache, Any] = {}
        self._before_resets: list[Report] = []

    def compiled(self, cache: Cache) -> None:
        self._kept[cache] = cache.dispatcher()

    def resetting(self) -> None:
        self._before_resets += filter(_has_run, self._current())

    def reports(self) -> list[Report]:
        """One that hasn't run is left out if others have: as a rule, it is a part of theirs."""
        found = self._before_resets + self._current()
        return [report for report in found if _has_run(report)] or found

    def _current(self) -> list[Report]:
        for cache in all_caches():  # Copied and unpickled ones too.
            self.compiled(cache)
        return [report_of(cache) for cache, kept in list(self._kept.items()) if kept is not None]


def _has_run(report: Report) -> bool:
    return bool(report.stats.captures or report.stats.fallbacks)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m graphlift")
    parser.add_argument("--version", action="version", version=f"graphlift {__version__}")
    summary = "run a script, and report on all that it compiled"
    commands = parser.add_subparsers(dest="command", required=True)
    cache = commands.add_parser("cache", help="show or clear the disk cache of compiled code")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    cache.add_argument("--clear", action="store_true", help="the same as the action clear")
    run = commands.add_parser("run", help="run a script, with graphlift as its torch.compile")
    run.set_defaults(html=None, json=None)
    explain = commands.add_parser(
        "explain",
        help=summary,
        description=f"{summary.capitalize()}. The exit status is the script's.",
        epilog="Without --html and --json, the report is printed. Options go before the script.",
    )
    explain.add_argument("--html", metavar="FILE", type=Path, help="write the report as one page")
    explain.add_argument("--json", metavar="FILE", type=Path, help="write the report as data")
    details = "print every finding, and the graphs and guards in short"
    explain.add_argument("--details", action="store_true", help=details)
    explain.add_argument("--full", action="store_true", help="print every node and every guard")
    replace = "with graphlift as the script's torch.compile, as in `run`"
    explain.add_argument("--replace", action="store_true", help=replace)
    for one in (run, explain):
        one.add_argument("script", help="a Python file")
        one.add_argument("args", nargs=argparse.REMAINDER, help="the script's own arguments")
    options = parser.parse_args(arguments)
    if options.command == "cache":
        return options
    try:
        _check(options)
    except (ImportError, OSError, ValueError) as error:
        commands.choices[options.command].error(str(error))
    # Not `options.args`, from which argparse takes a `--`.
    at = len(arguments) - len(options.args)
    options.args = arguments[at - (arguments[at - 1] != options.script) :]
    return options


def _check(options: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after a long run. The script may change directory."""
    follow_environment()
    if not os.path.isfile(options.script):
        raise FileNotFoundError(f"there is no script {options.script}")
    if options.html is not None:
        require_page_libraries()
    taken = {Path(options.script).resolve(): "the script"}
    for name in ("html", "json"):
        if (given := getattr(options, name)) is None:
            continue
        path = given.absolute()
        if path.suffix == ".py" or path.resolve() in taken:
            what = taken.get(path.resolve(), "a Python file")
            raise ValueError(f"--{name} takes the file to write, and {given} is {what}")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise PermissionError(f"--{name} can't write to {given}")
        taken[path.resolve()] = f"the file of --{name}"
        setattr(options, name, path)


def _write(options: argparse.Namespace, collector: _Collector, process: int) -> None:
    if os.getpid() != process:  # A child that the script forked.
        return
    reports = collector.reports()
    if options.json is not None:
        options.json.write_text(json_of(reports), encoding="utf-8")
    if options.html is not None:
        options.html.write_text(html_of(reports, options.script), encoding="utf-8")
    for path in filter(None, (options.json, options.html)):
        print(f"graphlift: wrote {path}", file=sys.__stderr__)
    if options.json is None and options.html is None:
        length = Length.of(options.full, options.details)
        _print(
            text_of(reports, length, _HINT) if reports else f"{options.script} compiled nothing."
        )


def _print(text: str) -> None:
    """To the real standard output, whatever the script has put in its place."""
    stream = sys.__stdout__
    if stream is not None and not stream.closed:
        spelled = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        try:
            print("\n" + spelled, file=stream, flush=True)
        except BrokenPipeError:  # As under `| head`. The flush at exit must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(script: str, arguments: Sequence[str]) -> None:
    """As `python script` would. An error ends the process, with a traceback from the script on."""
    path = os.path.abspath(script)
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    # Not runpy, which would give `__main__` back to us while the script's threads still need it.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__, module.__loader__ = path, SourceFileLoader("__main__", path)
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_code.co_filename != path:
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1)


def _cache(clears: bool) -> None:
    try:
        print(cache_text(Store(), clears))
    except (OSError, ValueError) as error:
        sys.exit(f"graphlift: {error}")


def main() -> None:
    options, collector = _parse(sys.argv[1:]), _Collector()
    if options.command == "cache":
        return _cache(options.clear or options.action == "clear")
    if options.command == "run" or options.replace:
        # The script may set torch's environment variables before it imports torch.
        after_import("torch", api.replace_torch_compile)
    if options.command == "explain":
        api.OBSERVERS.append(collector)
        # At exit the script's threads have ended and its own handlers have run, however it ended.
        atexit.register(_write, options, collector, os.getpid())
    _run(options.script, options.args)


if __name__ == "__main__":
    main()
