"""Copies, other processes, and the end of this one."""

import copy
import os
import pickle
import sys

import portable
import pytest
from effort import once_unless_full, printed, sized

import graphlift

RIGHT = [0, 2, 4], True
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
COPIERS = [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))]


@pytest.mark.parametrize("copier", COPIERS, ids=["copy", "deepcopy", "pickle"])
@pytest.mark.parametrize("name", portable.doublers())
def test_a_copy_is_compiled_too(name, copier):
    compiled = portable.doublers()[name]
    assert portable.exercise(compiled) == portable.exercise(copier(compiled)) == RIGHT


@pytest.mark.parametrize("copier", COPIERS[1:], ids=["deepcopy", "pickle"])
def test_a_copy_of_a_model_reads_its_own_state(copier):
    model = portable.Model()
    model.whole = graphlift.compile(model)
    assert portable.exercise(model.own) == portable.exercise(model.whole) == RIGHT
    for twin in (copier(model), copier(model.whole).__wrapped__):
        twin.gain += 1
        assert portable.exercise(twin.own) == portable.exercise(twin.whole) == ([0, 3, 6], True)
    assert portable.exercise(model.own) == RIGHT


@pytest.mark.parametrize("copier", COPIERS[1:], ids=["deepcopy", "pickle"])
@pytest.mark.parametrize("backend", ["eager", *sized([], ["aot_eager", "inductor"])])
def test_a_copy_of_a_torch_module(backend, copier):
    torch = pytest.importorskip("torch")
    compiled, x = graphlift.compile(torch.nn.Linear(2, 2), backend=backend), torch.ones(2)
    before = compiled(x)
    twin = copier(compiled)
    with torch.no_grad():
        twin.bias += 1
    for _ in range(2):
        torch.testing.assert_close((twin(x), compiled(x)), (before + 1, before))
    assert graphlift.stats(twin).hits == 1


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=forks)])
@once_unless_full
@pytest.mark.own_process
def test_a_pool_of_processes(method):
    assert printed(
        f"""
        import multiprocessing, portable
        doublers = list(portable.doublers().values())
        here = list(map(portable.exercise, doublers))
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            print(pool.map(portable.exercise, doublers) == here, *set(map(str, here)))
    """,
        options=["-W", "ignore::DeprecationWarning"],
    ) == ["True ([0.0, 2.0, 4.0], True)"]


@forks
@once_unless_full
@pytest.mark.own_process
def test_a_fork_while_another_thread_captures():
    assert printed(
        f"""
        import gc, os, signal, threading, portable
        threshold, done = gc.get_threshold(), False
        portable.exercise(portable.decorated)

        def capture():
            while not done:
                graphlift.reset()
                portable.exercise(portable.decorated)

        sys.setswitchinterval(1e-4)
        thread = threading.Thread(target=capture)
        thread.start()
        codes = set()
        for _ in range({sized(8, 300)}):
            if not (child := os.fork()):
                signal.alarm(100)
                untouched = gc.isenabled() and gc.get_threshold() == threshold
                right = portable.exercise(portable.decorated) == {RIGHT}
                os._exit(0 if untouched and right else 1)
            codes.add(os.waitpid(child, 0)[1])
        done = True
        print(codes)
    """,
        options=["-W", "ignore::DeprecationWarning"],
    ) == ["{0}"]


@pytest.mark.own_process
def test_exit_is_clean():
    """Also with compiled functions in cycles, in `builtins`, and called while Python shuts down."""
    assert printed(
        """
        import atexit, builtins, graphlift_native, portable

        class Late:
            def __del__(self, compiled=graphlift.compile(lambda x: x + 1), write=sys.stdout.write):
                write(f"{compiled(1)} {compiled(1)}\\n")

        kept = builtins.kept = portable.doublers()
        list(map(portable.exercise, kept.values()))
        kept["cycle"] = kept, graphlift_native.recursion_scope()
        atexit.register(lambda: print(portable.exercise(graphlift.compile(portable.undecorated))))
        late = Late()
    """,
        options=["-X", "dev"],
    ) == ["([0.0, 2.0, 4.0], True)", "2 2"]


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc unwinds a thread that it ends")
@pytest.mark.own_process
def test_exit_with_daemon_threads_inside_native_calls():
    assert printed("""
        import itertools, threading, time
        import graphlift_guards as guards, graphlift_sources as sources
        inside = threading.Semaphore(0)

        def idle(*_):
            inside.release()
            while True:
                time.sleep(0.001)

        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # The daemons wake during this, and are ended.

        def at_a_break(x):
            graphlift.disable(idle)(x + 1)

        def after_a_handover(x):
            locals(), idle()

        guard = guards.GuardSet([guards.predicate(idle, sources.local("x", 0))]).lower()
        for target in (guard, graphlift.compile(at_a_break), graphlift.compile(after_a_handover)):
            threading.Thread(target=target, args=[np.ones(1)], daemon=True).start()
            inside.acquire()
        sys.modules["lingering"] = Lingering()
        print("done")
    """) == ["done"]
