"""JAX. Importing this registers its rules, and then its adapter."""

import contextlib
import importlib

from graphlift.adapters.jax.arrays import JAX
from graphlift.arrays.adapter import register
from graphlift.interp.registry import all_or_none

# They use private names of JAX's. Where one is missing, the calls of that feature are breaks.
for _feature in ("queries", "pytrees", "transforms", "jitted", "custom_rules"):
    with contextlib.suppress(AttributeError, ImportError, KeyError), all_or_none():
        importlib.import_module(f"{__name__}.{_feature}")

register(JAX)
