"""The project's checks. `nox` runs most; `nox --list` describes them all.

Arguments after `--` go to pytest, or to the fuzzer. A Python version that isn't installed is
skipped, unless GRAPHLIFT_ALL_PYTHONS is set.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import nox

ROOT = Path(__file__).resolve().parent
QUICKSTART = ROOT / "examples" / "quickstart.py"
STRESS = ROOT / "tests" / "stress"
LOOP_TESTS = [
    ROOT / "tests" / "backends" / "test_loop_kernels.py",
    ROOT / "tests" / "fuzz" / "test_loop_fuzzer.py",
]
PACKAGES = ["sources", "native", "guards", "capture"]  # Each comes after those it needs.
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]
TEST_TOOLS = ["pytest", "pytest-xdist", "hypothesis"]
# Files are handed out in their order, in which conftest.py puts the longest first.
IN_PARALLEL = ["-n", "logical", "--maxprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"]
# These check the repository, or the other tests. They run on the oldest Python alone.
ON_ONE_PYTHON = ["layering", "packaging", "sabotage", "sabotaged_backends", "versions"]
# These check graphs, libraries and processes, not bytecode. They run on the oldest and the newest.
ON_TWO_PYTHONS = [
    "backend_contract",
    "command",
    "disk_cache",
    "facts",
    "numpy_sweep",
    "numpy_tables",
    "plugins",
    "shape_env",
    "shape_rules",
    "worker",
]
OLDEST_NUMPY = "numpy==2.0.0"
SANITIZED_PYTHON = "3.13"
TORCH_PYTHON = "3.11"
SECOND_TORCH_PYTHON = "3.12"
TORCH = ["torch==2.13.0", "transformers==5.27.1"]
NEWER_TORCH = ["==2.14.*", ">2.14.99"]
NUMBA = "numba==0.68.1"
OTHER_LIBRARIES = [
    "array-api-strict==2.6.1",
    "expecttest",
    "jax==0.10.2",
    "mlx[cpu]==0.32.5",
    NUMBA,
    "optax==0.2.9",
    "scikit-learn==1.9.1",
    "scipy==1.17.1",
]
ONNX = ["onnx==1.24.0", "onnxruntime==1.32.0", "onnxscript==0.7.2"]
ECOSYSTEM = [
    "accelerate==1.16.0",
    "diffusers==0.44.0",
    "lightning==2.6.6",
    "peft==0.22.0",
    "torchao==0.18.0",
]
ECOSYSTEM_EXAMPLES = [
    "lora_trainer",
    "lightning_module",
    "diffusion_pipeline",
    "quantised",
    "dtensor",
]
# The extra `report`, and what drives the system's Chromium in its tests.
REPORT_TOOLS = ["fast-sugiyama==0.5.3", "playwright", "pygments"]

# It is pip that installs in these, with the user's own settings.
nox.options.default_venv_backend = "virtualenv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = bool(os.environ.get("GRAPHLIFT_ALL_PYTHONS"))


def folder(package: str) -> Path:
    return ROOT / "packages" / package


def with_siblings(package: str) -> list[str]:
    """The package, and the others of this repository that it declares, directly or not."""
    project = tomllib.loads((folder(package) / "pyproject.toml").read_text())["project"]
    needed = {package}
    for requirement in project.get("dependencies", []):
        if requirement.startswith("graphlift-"):
            needed.update(with_siblings(requirement.removeprefix("graphlift-").split("==")[0]))
    return [each for each in PACKAGES if each in needed]


def fingerprint(package: str) -> str:
    """A digest of everything that goes into the package's wheel."""
    digest = hashlib.sha256()
    for path in sorted(folder(package).rglob("*")):
        relative = path.relative_to(folder(package))
        unused = relative.parts[0] == "tests" or relative.parts[0].startswith(".")
        if path.is_file() and not unused and path.suffix not in (".pyc", ".pyd", ".so"):
            digest.update(f"{relative}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def wheel_folder(session: nox.Session, package: str, sanitized: bool = False) -> Path:
    """Where the wheel for the session's Python and the present sources is kept."""
    python = "any"
    if package == "native":
        script = "import platform; print(platform.python_version(), end='')"
        python = str(session.run_install("python", "-c", script, silent=True, log=False))
        python += "-sanitized" * sanitized
    return session.cache_dir / "wheels" / f"{package}-{python}" / fingerprint(package)


def wheel(session: nox.Session, package: str, sanitized: bool) -> Path:
    """The package's wheel for the session's Python, built once for each state of its sources."""
    target = wheel_folder(session, package, sanitized)
    if not any(target.glob("*.whl")):
        shutil.rmtree(target.parent, ignore_errors=True)
        settings = ["-Ccmake.define.GRAPHLIFT_SANITIZE=ON"] * (sanitized and package == "native")
        pip_wheel = ["python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", target]
        session.run_install(*pip_wheel, *settings, folder(package), silent=True)
    return next(target.glob("*.whl"))


def install(
    session: nox.Session, packages: Iterable[str], *others: str, sanitized: bool = False
) -> None:
    # The version never changes between edits, so a reused environment would keep the old code.
    wheels = [str(wheel(session, package, sanitized)) for package in packages]
    session.install("--no-deps", "--force-reinstall", *wheels)
    session.install("--no-compile", *wheels, *others)


def pytest(session: nox.Session, *tests: Path | str, without: Iterable[str] = ()) -> None:
    """`without` names files of tests, as `layering` does test_layering.py."""
    env = {"PYTHONDONTWRITEBYTECODE": ""}  # Nothing was compiled at install, and torch is large.
    ignored = [f"--ignore-glob=*/test_{name}.py" for name in without]
    session.run("pytest", "-q", *IN_PARALLEL, *ignored, *tests, *session.posargs, env=env)


def check_alone(session: nox.Session, package: str, without: Iterable[str] = ()) -> None:
    install(session, with_siblings(package), *TEST_TOOLS)
    pytest(session, folder(package) / "tests", without=without)


@contextlib.contextmanager
def clean_python(session: nox.Session) -> Iterator[Callable[..., Any]]:
    """Go to a new environment outside the checkout. Gives a function that runs its Python."""
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.run(sys.executable, "-m", "virtualenv", "-q", "clean", external=True)
        python = Path(elsewhere, "clean", "Scripts" if os.name == "nt" else "bin", "python")
        yield functools.partial(session.run, python, external=True, silent=True)


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of the Python and the C++."""
    session.install("ruff==0.17.8", "clang-format==23.1.5")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    cpp = [p for p in (folder("native") / "cpp").rglob("*") if p.suffix in (".cpp", ".h")]
    session.run("clang-format", "--dry-run", "--Werror", *sorted(cpp), log=False)


@nox.session
def types(session: nox.Session) -> None:
    """Check the four packages' sources with mypy, strictly."""
    session.install("mypy==2.5.0", "hatchling")
    session.run("mypy")


@nox.session
def build(session: nox.Session) -> None:
    """Build each sdist, and its wheel from it, into dist/. Run the quickstart on those wheels."""
    is_linux = sys.platform == "linux"
    session.install("build", "twine", *["auditwheel", "patchelf"] * is_linux)
    dist = ROOT / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    for source in (ROOT, *map(folder, PACKAGES)):
        session.run("python", "-m", "build", "--outdir", dist, source, silent=True)
    if is_linux:
        (unrepaired,) = dist.glob("graphlift_native-*.whl")
        session.run("auditwheel", "repair", "--wheel-dir", dist, unrepaired, silent=True)
        unrepaired.unlink()
    session.run("twine", "check", "--strict", *sorted(dist.iterdir()), silent=True)
    for package in PACKAGES:  # The sessions that follow test these very wheels.
        target = wheel_folder(session, package)
        shutil.rmtree(target.parent, ignore_errors=True)
        target.mkdir(parents=True)
        shutil.copy(*dist.glob(f"graphlift_{package}-*.whl"), target)
    with clean_python(session) as python:
        pip_install = ["-m", "pip", "install", "--no-compile"]
        ours = [*pip_install, "--no-index", "--find-links", dist]  # Ours are on no index.
        python(*pip_install, "numpy", "sympy")
        python(*ours, "graphlift[numpy]")
        python(QUICKSTART, silent=False)
        python(*pip_install, f"{next(dist.glob('graphlift_capture-*.whl'))}[report]")
        python("-m", "graphlift", "explain", "--html", "report.html", QUICKSTART)


@nox.session
def sources(session: nox.Session) -> None:
    """Test graphlift-sources with only what it declares."""
    check_alone(session, "sources")


@nox.session
def native(session: nox.Session) -> None:
    """Test graphlift-native with only what it declares."""
    check_alone(session, "native")


@nox.session
def guards(session: nox.Session) -> None:
    """Test graphlift-guards with only what it declares."""
    check_alone(session, "guards")


@nox.session
def capture(session: nox.Session) -> None:
    """Test graphlift-capture with only what it declares."""
    check_alone(session, "capture", without=["library_rules"])  # Each `integration` runs those.


@nox.session(python=PYTHONS)
def integration(session: nox.Session) -> None:
    """Run every test with every library on one Python, and on the others those that need NumPy."""
    libraries = [*TORCH, *OTHER_LIBRARIES, *REPORT_TOOLS] if session.python == TORCH_PYTHON else []
    install(session, PACKAGES, *TEST_TOOLS, "coverage", "hatchling", "numpy", *libraries)
    tests = [ROOT / "tests", *[folder(package) / "tests" for package in PACKAGES]]
    if libraries:
        pytest(session, *tests)
        return
    skipped = ON_ONE_PYTHON if session.python == PYTHONS[-1] else ON_ONE_PYTHON + ON_TWO_PYTHONS
    pytest(session, *tests, without=[*skipped, "loop_fuzzer"])
    # Loop kernels read the bytecode and the objects of each version. Numba may want an older NumPy.
    session.install("--no-compile", NUMBA)
    pytest(session, *LOOP_TESTS, "-m", "not needs_no_capture")


def sanitized(session: nox.Session) -> dict[str, str]:
    """Install a sanitized build. Returns the environment in which an ordinary Python loads it."""
    if sys.platform != "linux":
        session.skip("the sanitizers are set up for Linux")
    install(session, PACKAGES, *TEST_TOOLS, "numpy", sanitized=True)
    ask = [os.environ.get("CXX", "c++")]
    preloaded = [
        subprocess.check_output([*ask, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {
        "LD_PRELOAD": ":".join(preloaded),
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide its objects' bounds.
        "ASAN_OPTIONS": "detect_leaks=0",  # CPython leaks at exit; tests/stress counts ours.
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


@nox.session(python=SANITIZED_PYTHON)
def sanitize(session: nox.Session) -> None:
    """Run a sample of the tests with AddressSanitizer and UndefinedBehaviorSanitizer."""
    native = folder("native") / "tests"
    names = (
        "dispatcher",
        "generators",
        "program",
        "program_blocks",
        "program_caches",
        "program_footprints",
        "resume",
        "sites",
    )
    tests = [*(native / f"test_{name}.py" for name in names), STRESS / "test_fuzzed_programs.py"]
    quick = ["-k", "not nested_too_deeply and not accepts_runs_safely"]
    env = sanitized(session)
    session.run("pytest", "-q", "--capture=sys", *quick, *tests, *session.posargs, env=env)
    session.run("python", "tests/fuzz/run.py", "20", "0", env=env)


@nox.session(python=PYTHONS, default=False)
def sanitize_all(session: nox.Session) -> None:
    """Run the native, guard, resumption and fault tests, and the fuzzers, with the sanitizers."""
    tests = [folder("native") / "tests", folder("guards") / "tests", ROOT / "tests" / "fuzz"]
    tests += [STRESS / f"test_{name}.py" for name in ("faults", "fuzzed_programs", "threads")]
    env = sanitized(session)
    session.run("pytest", "-q", "--capture=sys", *tests, *session.posargs, env=env)
    session.run("python", "tests/fuzz/run.py", "500", env=env)


@nox.session(python=PYTHONS, default=False)
def stress(session: nox.Session) -> None:
    """Run tests/stress at full size, and print its figures."""
    libraries = [*TORCH, *OTHER_LIBRARIES] if session.python == TORCH_PYTHON else []
    install(session, PACKAGES, *TEST_TOOLS, "coverage", "numpy", *libraries)
    session.run("pytest", "-qs", STRESS, *session.posargs, env={"GRAPHLIFT_STRESS": "full"})


@nox.session(python=PYTHONS, default=False)
def rules(session: nox.Session) -> None:
    """Compare every rule with the callable that it stands for, at full size."""
    libraries = TORCH if session.python == TORCH_PYTHON else []
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *libraries)
    tests = [folder("capture") / "tests" / "test_library_rules.py"]
    session.run("pytest", "-q", *tests, *session.posargs, env={"GRAPHLIFT_STRESS": "full"})


@nox.session(python=TORCH_PYTHON, default=False)
def sweeps(session: nox.Session) -> None:
    """Compare the metadata of every recorded NumPy and torch operation with the library's."""
    install(session, PACKAGES, *TEST_TOOLS, "expecttest", "numpy", *TORCH)
    tests = [ROOT / "tests/test_numpy_sweep.py", ROOT / "tests/pytorch/test_torch_sweep.py"]
    session.run(
        "pytest", "-qs", *tests, env={"GRAPHLIFT_SWEEP": " ".join(session.posargs) or "all"}
    )


@nox.session(python=TORCH_PYTHON, default=False)
def libraries(session: nox.Session) -> None:
    """Compile the tests that ship with NumPy, SciPy, scikit-learn and pandas."""
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *OTHER_LIBRARIES, "pandas")
    session.run("python", "tests/libraries/run.py", *session.posargs)


@nox.session(python=TORCH_PYTHON, default=False)
def integrations(session: nox.Session) -> None:
    """Run the examples with PyTorch's ecosystem, beside plain torch. It downloads distilgpt2."""
    install(session, PACKAGES, "numpy", *TORCH, *ECOSYSTEM)
    for name in ECOSYSTEM_EXAMPLES:
        session.run("python", ROOT / "examples" / f"{name}.py")


@nox.session(python=TORCH_PYTHON, default=False)
def deployment(session: nox.Session) -> None:
    """Run the ONNX Runtime back end, and save, load and convert a model. It downloads MiniLM."""
    example = ROOT / "examples" / "onnx_runtime"
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *TORCH, *ONNX)
    session.install("--no-deps", "--force-reinstall", example)
    session.run("pytest", "-q", example / "tests")
    session.run("python", example / "embed.py")
    session.run("python", ROOT / "examples" / "deploy.py")


@nox.session(python=TORCH_PYTHON, default=False)
def conformance(session: nox.Session) -> None:
    """Run `check_backend` and `check_adapter` on all of our own, Inductor included."""
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *TORCH, *OTHER_LIBRARIES)
    session.env["GRAPHLIFT_STRESS"] = "full"
    pytest(session, ROOT / "tests" / "test_conformance.py", ROOT / "tests" / "test_lowering_kit.py")


@nox.session(python=TORCH_PYTHON, default=False)
@nox.parametrize("torch", NEWER_TORCH)
def torch_versions(session: nox.Session, torch: str) -> None:
    """Run the torch tests on another release, and load the adapter with each name missing."""
    install(session, PACKAGES, *TEST_TOOLS, "expecttest", "numpy", f"torch{torch}", *TORCH[1:])
    session.env["GRAPHLIFT_EVERY_NAME"] = "1"
    pytest(session, ROOT / "tests" / "pytorch")


@nox.session(python=SECOND_TORCH_PYTHON, default=False)
def torch_python(session: nox.Session) -> None:
    """Run the torch tests on a second Python, whose bytecode for torch's own code differs."""
    install(session, PACKAGES, *TEST_TOOLS, "expecttest", "numpy", *TORCH)
    pytest(session, ROOT / "tests" / "pytorch")


@nox.session(python=PYTHONS[0], default=False)
def oldest_numpy(session: nox.Session) -> None:
    """Run every test that needs no other library with the oldest NumPy that we claim."""
    install(session, PACKAGES, *TEST_TOOLS, "hatchling", OLDEST_NUMPY)
    pytest(session, ROOT / "tests", folder("guards") / "tests")


@nox.session(default=False)
def from_git(session: nox.Session) -> None:
    """Install the last commit from a git URL in a clean environment, and run the quickstart."""
    with clean_python(session) as python:
        python("-m", "pip", "install", f"graphlift[numpy] @ git+{ROOT.as_uri()}")
        python(QUICKSTART, silent=False)


@nox.session(python=False, default=False)
def version(session: nox.Session) -> None:
    """Change the version everywhere: nox -s version -- 0.2.0"""
    session.run(sys.executable, ROOT / "scripts" / "set_version.py", *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Compare generated programs with plain Python, for as long as the arguments say."""
    install(session, PACKAGES, *TEST_TOOLS, "numpy")
    session.run("python", "tests/fuzz/run.py", *session.posargs)


@nox.session(python=TORCH_PYTHON, default=False)
def fuzz_compilers(session: nox.Session) -> None:
    """Compare a back end with its library on generated programs: -- BACKEND [COUNT [SEED]]"""
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *TORCH, *OTHER_LIBRARIES)
    session.run("python", "tests/fuzz/compilers.py", *session.posargs)


@nox.session(python=TORCH_PYTHON, default=False)
def fuzz_kernels(session: nox.Session) -> None:
    """Compare the numba back end's kernels with NumPy on generated programs: -- [COUNT [SEED]]"""
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *OTHER_LIBRARIES)
    session.run("python", "tests/fuzz/fused_kernels.py", *session.posargs)


@nox.session(python=TORCH_PYTHON, default=False)
def fuzz_loops(session: nox.Session) -> None:
    """Compare loop kernels with plain Python, on nests and on single operations: -- COUNT [SEED]"""
    install(session, PACKAGES, *TEST_TOOLS, "numpy", NUMBA)
    for script in ("loops", "loop_operations"):
        session.run("python", f"tests/fuzz/{script}.py", *session.posargs)


@nox.session(python=TORCH_PYTHON, default=False)
def fuzz_layers(session: nox.Session) -> None:
    """Compare models of almost equal layers with plain Python: -- [COUNT [SEED]]"""
    install(session, PACKAGES, *TEST_TOOLS, "numpy", *TORCH)
    for library in ("numpy", "torch"):
        session.run("python", "tests/fuzz/layers.py", library, *session.posargs)


@nox.session(python=TORCH_PYTHON, default=False)
def benchmarks(session: nox.Session) -> None:
    """Measure the front end beside Dynamo. Write the tables and a chart to build/benchmarks."""
    install(session, PACKAGES, "numpy", "matplotlib", "rich", *TORCH)
    session.run("python", "benchmarks/report.py", *session.posargs)
