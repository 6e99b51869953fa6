"""Noticing a sum whose terms cancel, so that its result depends on the order of adding them."""

import contextlib
import functools
import math
import sys


class WatchingSums:
    """Stands for an array library."""

    def __init__(self, xp, tolerance):
        self._xp, self._tolerance, self.depends_on_order = xp, tolerance, False

    def __getattr__(self, name):
        function = getattr(self._xp, name)
        return functools.partial(self._reduce, function) if name in ("sum", "mean") else function

    def _reduce(self, function, terms, *axis, **options):
        total, size = (function(one, *axis, **options) for one in (terms, abs(terms)))
        self._note(total, size * math.prod(terms.shape))
        return total

    def _note(self, total, size):
        allowed = self._tolerance.atol + self._tolerance.rtol * abs(total)
        self.depends_on_order |= bool((size * sys.float_info.epsilon > allowed).any())

    def gradients(self):
        """In this block it also watches autograd add the gradients from a tensor's several uses."""
        torch, note = self._xp, self._note
        if torch.__name__ != "torch":
            return contextlib.nullcontext()

        class Additions(torch.utils._python_dispatch.TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                is_sum = operator in (torch.ops.aten.add.Tensor, torch.ops.aten.add_.Tensor)
                if is_sum and torch._C._current_graph_task_id() >= 0:
                    note(args[0] + args[1], abs(args[0]) + abs(args[1]))
                return operator(*args, **kwargs or {})

        return Additions()
