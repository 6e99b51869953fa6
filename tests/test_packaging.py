"""The metadata of the archives is fit for an index, and a checkout installs without one."""

import email
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import graphlift

pytest.importorskip("hatchling")

ROOT = Path(__file__).resolve().parent.parent
PARTS = ["capture", "guards", "native", "sources"]
RELATIVE_LINK = re.compile(r"\]\((?!https?:|#)")


def built(kind, source, folder):
    script = f"import build_backend, sys; print(build_backend.build_{kind}(sys.argv[1]))"
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, 'scripts'); {script}", folder]
    return folder / subprocess.check_output(command, cwd=source, text=True).strip()


def metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        text = archive.read(f"graphlift-{graphlift.__version__}.dist-info/METADATA").decode()
    message = email.message_from_string(text)
    required = [one for one in message.get_all("Requires-Dist") if "extra ==" not in one]
    return sorted(required), message.get_payload()


def test_the_wheel_from_the_sdist_pins_its_parts(tmp_path):
    with tarfile.open(built("sdist", ROOT, tmp_path)) as archive:
        archive.extractall(tmp_path, filter="data")
    source = tmp_path / f"graphlift-{graphlift.__version__}"
    required, description = metadata(built("wheel", source, tmp_path))
    assert required == [f"graphlift-{part}=={graphlift.__version__}" for part in PARTS]
    assert description.startswith("# graphlift") and not RELATIVE_LINK.search(description)


def test_a_checkout_requires_its_own_parts(tmp_path):
    required, _ = metadata(built("wheel", ROOT, tmp_path))
    assert required == [f"graphlift-{part} @ {ROOT.as_uri()}/packages/{part}" for part in PARTS]


@pytest.mark.parametrize("part", PARTS)
def test_a_part_has_no_link_that_an_index_would_break(part):
    assert not RELATIVE_LINK.search((ROOT / "packages" / part / "README.md").read_text("utf-8"))
