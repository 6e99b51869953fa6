"""Hatchling, with the metadata of the root package, which only requires the four parts.

In a checkout it requires them by path, so `pip install .` needs no index. The sdist holds no parts.
It requires them by version, and so does the wheel that is built from it.
"""

import os
import re
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import build_editable, build_wheel
from hatchling.metadata.plugin.interface import MetadataHookInterface

__all__ = ["build_editable", "build_sdist", "build_wheel"]

PARTS = ["sources", "native", "guards", "capture"]
_FOR_SDIST = "GRAPHLIFT_BUILDING_SDIST"  # Hatchling loads this file again for the hook.


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    os.environ[_FOR_SDIST] = "1"
    try:
        return build.build_sdist(sdist_directory, config_settings)
    finally:
        del os.environ[_FOR_SDIST]


def without_relative_links(markdown: str) -> str:
    """An index can't follow them. An image goes, and a link leaves its text."""
    relative = r"\[([^][]*)\]\((?!https?:|#)[^()\s]*\)"
    pieces = re.split(r"(```.*?```)", markdown, flags=re.DOTALL)
    pieces[::2] = [re.sub(relative, r"\1", re.sub(f"!{relative}", "", one)) for one in pieces[::2]]
    return "".join(pieces)


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        by_path = (root / "packages").is_dir() and _FOR_SDIST not in os.environ
        metadata["dependencies"] = [
            f"graphlift-{part} @ {(root / 'packages' / part).as_uri()}"
            if by_path
            else f"graphlift-{part}=={metadata['version']}"
            for part in PARTS
        ]
        text = without_relative_links((root / "README.md").read_text(encoding="utf-8"))
        metadata["readme"] = {"content-type": "text/markdown", "text": text}
