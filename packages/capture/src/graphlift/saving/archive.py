"""The zip file: writing it whole or not at all, and refusing one that is damaged or newer."""

from __future__ import annotations

import json
import os
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphlift._version import __version__
from graphlift_guards import LoadError, SaveError

FORMAT, VERSION = "graphlift program", 1
_MANIFEST = "program.json"
_CHUNK = 1 << 24


def write(path: Path, manifest: dict[str, Any], blocks: Iterable[bytearray]) -> None:
    path = Path(os.path.realpath(path))  # A link stays one.
    if path.exists() and not path.is_file():
        raise SaveError(f"can't save to {path}: it is not a regular file")
    header = {"format": FORMAT, "version": VERSION, "writer": __version__}
    text = json.dumps({**header, "byteorder": sys.byteorder, **manifest}, allow_nan=False)
    partial = path.with_name(f".graphlift-{uuid.uuid4().hex}.partial")
    try:
        file = partial.open("xb")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            with zipfile.ZipFile(file, "w") as archive:  # A `ZipInfo` has no time of day in it.
                archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
                for number, block in enumerate(blocks):
                    archive.writestr(zipfile.ZipInfo(f"blocks/{number}"), block)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if type(manifest) is not dict or manifest.get("format") != FORMAT:
        raise LoadError("it is a zip file, but has no program from graphlift.save in it")
    version = manifest["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its version is {version!r}")
    if version > VERSION:
        raise LoadError(
            f"it has format version {version}, and graphlift {__version__} reads none newer than "
            f"{VERSION}. Upgrade graphlift"
        )
    if manifest["byteorder"] != sys.byteorder:
        raise LoadError("it was saved on a machine with another byte order")
    return manifest


def read_block(archive: zipfile.ZipFile, number: int) -> bytearray:
    """It grows as it is read, so a size in a damaged header allocates nothing."""
    memory = bytearray()
    with archive.open(f"blocks/{number}") as member:  # At the end, it checks the CRC.
        while chunk := member.read(_CHUNK):
            memory += chunk
    return memory
