"""From a function of arrays to an XLA executable, by way of the disk cache and the worker."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.experimental import serialize_executable

from graphlift.extend import Toolchain

OPTIONS = {"xla_disable_hlo_passes": "algsimp"}  # It takes floats for real numbers.
_TOOLCHAIN = Toolchain("xla", (jax.__version__, jax.lib.__version__), "XLA_FLAGS")


@contextlib.contextmanager
def like_numpy() -> Iterator[None]:
    """These settings are local to the thread, and to the block."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def executable_of(function: Callable[..., Any], specs: Sequence[Any]) -> Any:
    """An accelerator is left to this process, since a second one would take its memory."""
    program, device = _Program(function, specs), jax.devices()[0]
    if device.platform != "cpu" or jax.config.jax_default_device is not None:
        return program.lowered.compile(OPTIONS)
    stored = _TOOLCHAIN.build(program.lowered.as_text().encode(), _serialised, program)
    return serialize_executable.deserialize_and_load(*pickle.loads(stored), "cpu", [device])


class _Program:
    """It is pickled as StableHLO."""

    def __init__(self, function: Callable[..., Any], specs: Sequence[Any]) -> None:
        self._jitted, self._specs = jax.jit(function, keep_unused=True), specs
        with like_numpy():
            self.lowered = self._jitted.lower(*specs)

    def __reduce__(self) -> tuple[Any, ...]:
        with like_numpy():
            exported = jax.export.export(self._jitted)(*self._specs)
        return _imported, (dataclasses.replace(exported, _get_vjp=None),)


def _imported(exported: Any) -> _Program:
    jax.config.update("jax_platforms", "cpu")  # Only the worker comes here.
    return _Program(exported.call, exported.in_avals)


def _serialised(program: _Program) -> bytes:
    return pickle.dumps(serialize_executable.serialize(program.lowered.compile(OPTIONS)))
