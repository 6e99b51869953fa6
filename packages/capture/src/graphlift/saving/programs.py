"""A whole program, to a file and back."""

from __future__ import annotations

import functools
import inspect
import zipfile
from pathlib import Path
from typing import Any

from graphlift.adapters.discovery import built_in_adapter
from graphlift.arrays.adapter import Adapter
from graphlift.exporting import Exported, Loaded
from graphlift.ir import ArraySpec, Facts, Node, ScalarSpec
from graphlift.saving import archive, weights
from graphlift.saving.constraints import SourceTable, decode_guard, decode_sources, encode_guard
from graphlift.saving.graphs import decode_graph, encode_graph
from graphlift.saving.values import Decoder, Encoder, checked
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.program import Input, Size, Standalone
from graphlift.standalone.serialiser import Serialiser, serialiser_of
from graphlift.standalone.structures import Weight, leaves
from graphlift_guards import GuardSet, LoadError, SaveError
from graphlift_sources import Source

_KINDS = "positional_only positional_or_keyword var_positional keyword_only var_keyword".split()
_PARAMETER_KINDS = {name: getattr(inspect.Parameter, name.upper()) for name in _KINDS}


def save(exported: Exported, path: Path) -> None:
    try:
        program = exported._standalone()
        encoder = Encoder(program.libraries)
        table, blocks = weights.describe(program.weights, encoder)
        manifest = _manifest(program, encoder)
    except NotStandalone as error:
        raise SaveError(f"can't save the program: {error}") from None
    states = {one.name: encoder(program.libraries.get(one, {})) for one in list(encoder.used)}
    archive.write(path, {"libraries": states, "weights": table, **manifest}, blocks)


def _manifest(program: Standalone, encoder: Encoder) -> dict[str, Any]:
    sources = SourceTable(encoder)
    graph = encode_graph(program.graph, encoder)
    inputs = [_about(one.name, _input, node, one, encoder) for node, one in program.inputs.items()]
    guards = [
        _about(f"the guard `{guard.text(program.spell)}`", encode_guard, guard, encoder)
        for guard in program.guards
    ]
    return {
        "signature": [_parameter(one, encoder) for one in program.signature.parameters.values()],
        "positional": program.positional,
        "keywords": list(program.keywords),
        "arguments": encoder.or_omitted(program.arguments),
        "ranges": program.ranges,
        "inputs": inputs,
        "guards": guards,
        "graph": graph,
        "result": _about("its result", encoder, program.result),
        "sources": sources.entries,
    }


def _about(subject: str, encode: Any, *args: Any) -> Any:
    try:
        return encode(*args)
    except NotStandalone as error:
        raise NotStandalone(f"for {subject}, {error}") from None


def _parameter(parameter: inspect.Parameter, encoder: Encoder) -> list[Any]:
    defaults = [] if parameter.default is parameter.empty else [parameter.default]
    return [parameter.name, parameter.kind.name.lower(), *map(encoder.or_omitted, defaults)]


def _input(node: Node, given: Input, encoder: Encoder) -> dict[str, Any]:
    entry = {"name": given.name, "value": encoder(given.value), "parameter": given.parameter}
    if type(node.example) is ArraySpec:
        entry |= {"example": encoder.spec(node.example), "shape": given.shape}
    return entry


def load(path: Path) -> Exported:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as opened:
                return Loaded(_program(opened))
        except LoadError as error:
            raise LoadError(f"can't load {path}: {error}") from error.__cause__
        except ImportError as error:
            problem = f"it needs {error.name}, which can't be imported"
            raise LoadError(f"can't load {path}: {problem} ({error})") from error
        except MemoryError:
            raise
        except Exception as error:  # What a wrong byte leads to depends on where it is.
            cause = f"{type(error).__name__}: {error}"
            problem = "it is damaged or truncated, or isn't from graphlift.save"
            raise LoadError(f"can't load {path}: {problem} ({cause})") from error


def _program(opened: zipfile.ZipFile) -> Standalone:
    manifest = archive.read_manifest(opened)
    libraries = {name: _library(name) for name in manifest["libraries"]}
    decoder = Decoder({name: serialiser for name, (_, serialiser) in libraries.items()})
    states = {libraries[name][0]: decoder(one) for name, one in manifest["libraries"].items()}
    read_block = functools.partial(archive.read_block, opened)
    arrays = weights.restore(manifest["weights"], decoder, read_block)
    parameters = [
        inspect.Parameter(name, _PARAMETER_KINDS[kind], default=decoder(default[0]))
        if default
        else inspect.Parameter(name, _PARAMETER_KINDS[kind])
        for name, kind, *default in manifest["signature"]
    ]
    graph = decode_graph(manifest["graph"], decoder)
    placeholders, _, outputs = graph.parts()
    decoder.references["spec"] = decoder.spec
    arguments = checked(decoder(manifest["arguments"]), dict)
    del decoder.references["spec"]  # It holds an array's class, which a graph must not get at.
    decode_sources(manifest["sources"], decoder)
    guards = GuardSet([decode_guard(entry, decoder) for entry in manifest["guards"]])
    decoder.references["weight"] = {name: Weight(name) for name in arrays}.__getitem__
    entries = zip(placeholders, manifest["inputs"], strict=True)
    inputs = {node: _typed_input(node, entry, decoder) for node, entry in entries}
    result = decoder(manifest["result"])
    if any(type(part) is Node and part not in outputs for part in leaves(result)):
        raise ValueError("its result has a value that the graph doesn't return")
    keywords = [checked(name, str) for name in manifest["keywords"]]
    ranges = {name: (low, high) for name, (low, high) in manifest["ranges"].items()}
    call = inspect.Signature(parameters), checked(manifest["positional"], int), keywords
    return Standalone(*call, arguments, guards, ranges, states, arrays, inputs, graph, result)


def _library(name: str) -> tuple[Adapter, Serialiser]:
    adapter = built_in_adapter(name)
    serialiser = None if adapter is None else serialiser_of(adapter)
    if adapter is None or serialiser is None:
        raise LoadError(f"it is for the library {name!r}, whose programs graphlift can't load")
    return adapter, serialiser


def _typed_input(node: Node, entry: dict[str, Any], decoder: Decoder) -> Input:
    value, shape = decoder(entry["value"]), None
    facts = node.facts = Facts(node)
    facts.source = value if type(value) is Source else None
    facts.example = ScalarSpec(object, None)
    if "example" in entry:
        shape = tuple([n if type(n) is int else Size(*n) for n in entry["shape"]])
        facts.example, facts.shape, facts.is_typed = decoder.spec(entry["example"]), shape, True
        facts.is_static = shape == facts.example.shape
    return Input(checked(entry["name"], str), value, entry["parameter"], shape)
