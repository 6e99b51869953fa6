"""`Node.meta`: a node's facts under the keys that the manual lists."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphlift.ir.types import ArraySpec

if TYPE_CHECKING:
    from graphlift.ir.node import Node


class Meta(dict[str, Any]):
    """A symbolic "spec" is filled in when that key is read, since inferring it may add guards."""

    def __init__(self, node: Node) -> None:
        facts, origin, self._node = node.facts, node.origin, node
        is_input = facts.source is not None
        keys = {
            "line": origin and origin.line,
            "module": origin and origin.module,
            "example": (is_input or type(facts.example) is ArraySpec) and facts.example,
            "impure": facts.recorded is not None and not node.is_pure,
            "fixed": facts.is_constant,
            "source": facts.source,
        }
        super().__init__({key: value for key, value in keys.items() if value})
        if facts.is_static or facts.shape is not None:
            self.get("spec")

    def __contains__(self, key: object) -> bool:
        if key == "spec" and not super().__contains__(key):
            spec = self._node.type
            is_array = type(spec) is ArraySpec and None not in spec.shape
            if is_array or self._node.facts.source is not None:
                self["spec"] = spec
        return super().__contains__(key)

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[key]

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401
