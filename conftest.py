"""`--sabotage` breaks graphlift on purpose, to find the tests that wouldn't notice.

It keeps the tests that claim to depend on the broken part, so every one of them should fail.
"""

import importlib.util
import inspect
import re
import signal
import sys
import threading

import pytest

# For each sabotage, the marker by which a test says that it doesn't depend on that part.
EXCUSES = {
    "capture": "needs_no_capture",
    "backend-compile": "needs_no_backend",
    "backend-run": "needs_no_backend",
}
# A file that runs for minutes must start early, or the other workers would end up waiting for it.
_LONGEST = ("test_sabotage.py", "test_sabotaged_backends.py", "test_loop_kernels.py")
_COMPILERS = re.compile(r"\b(numba|xla|aot_eager|inductor|fx_backend|Spy)\b")


def pytest_addoption(parser):
    parser.addoption(
        "--sabotage",
        choices=list(EXCUSES),
        help="switch capture off, or make the compiling back ends raise as they compile or run",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name not in _LONGEST)
    sabotage = config.getoption("sabotage")
    if sabotage is not None:
        kept = {item: None for item in items if _claims_to_notice(item, sabotage)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = kept


def _claims_to_notice(item, sabotage):
    excuse = item.get_closest_marker(EXCUSES[sabotage]) or item.get_closest_marker("own_process")
    if excuse is None:
        return sabotage == "capture" or _names_a_compiler(item)
    if excuse.name != "own_process" and not excuse.args:
        raise pytest.UsageError(f"{item.nodeid}: {excuse.name} needs a reason")
    return False


def _names_a_compiler(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    backend = parameters.get("backend")
    named = backend if isinstance(backend, str) else inspect.getsource(item.function)
    return bool(_COMPILERS.search(named))


class Sabotaged(RuntimeError):
    pass


def _fail(*args):
    raise Sabotaged("this back end always raises")


@pytest.fixture(scope="session", autouse=True)
def _sabotage(pytestconfig):
    sabotage = pytestconfig.getoption("sabotage")
    if sabotage is None:
        yield
        return
    import internals  # Not at the top: the other packages are tested without graphlift.

    with pytest.MonkeyPatch.context() as patch:
        if sabotage == "capture":
            internals.switch_capture_off(patch)
        else:
            patch.delenv("GRAPHLIFT_STRICT")  # A test must notice by itself.
            compile_region = _fail if sabotage == "backend-compile" else lambda build: _fail
            for backend, library in (("numba", "numba"), ("xla", "jax"), ("fx", "torch")):
                if importlib.util.find_spec(library):
                    internals.intercept(patch, backend, compile_region, lambda: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell's background job ignores SIGINT, and a test that waits for one would never end."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session", autouse=True)
def _own_disk_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def lenient(monkeypatch):
    """Outside strict mode, a failure of graphlift or of a back end is a warning and a fallback."""
    monkeypatch.delenv("GRAPHLIFT_STRICT", raising=False)


@pytest.fixture(autouse=True)
def _alone():
    """A thread that an earlier test has left behind would add breaks to this one."""
    if threading.active_count() > 1 and "graphlift" in sys.modules:
        importlib.import_module("internals").ignore_present_threads()


@pytest.fixture
def untimed(monkeypatch):
    """No function is timed, so none goes back to plain Python for being slower."""
    monkeypatch.setattr("graphlift.limits.FIRST_TRIAL", sys.maxsize)
