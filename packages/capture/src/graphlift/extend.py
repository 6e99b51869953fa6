"""What a package needs to teach graphlift an array library or a back end."""

from graphlift import limits
from graphlift.adapters.array_api import ArrayApi
from graphlift.arrays.adapter import Adapter, register
from graphlift.arrays.operations import Operation, describe_operator, is_operator
from graphlift.backends.contract import Backend, Compiler, Executable, Job, LoopJob, OptionError
from graphlift.backends.replica import Message, Original, Replica
from graphlift.backends.toolchain import Toolchain, import_module
from graphlift.interruptions import failures
from graphlift.ir import (
    ArraySpec,
    Effects,
    Graph,
    Node,
    Prim,
    ScalarSpec,
    element_type,
    map_nodes,
    nodes_in,
)
from graphlift.passes.aliasing import Aliases
from graphlift.passes.extraction import extract, free_inputs
from graphlift.passes.functional import Functional, functionalise
from graphlift.passes.grouping import Group, find_groups
from graphlift.passes.liveness import Liveness
from graphlift.passes.outlining import outline
from graphlift.passes.partition import partition
from graphlift.passes.side_exits import SideExit
from graphlift.passes.splicing import Piece, splice

__all__ = [
    "Adapter",
    "Aliases",
    "ArrayApi",
    "ArraySpec",
    "Backend",
    "Compiler",
    "Effects",
    "Executable",
    "Functional",
    "Graph",
    "Group",
    "Job",
    "Liveness",
    "LoopJob",
    "Message",
    "Node",
    "Operation",
    "OptionError",
    "Original",
    "Piece",
    "Prim",
    "Replica",
    "ScalarSpec",
    "SideExit",
    "Toolchain",
    "describe_operator",
    "element_type",
    "extract",
    "failures",
    "find_groups",
    "free_inputs",
    "functionalise",
    "import_module",
    "is_operator",
    "limits",
    "map_nodes",
    "nodes_in",
    "outline",
    "partition",
    "register",
    "splice",
]
