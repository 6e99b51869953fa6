import pytest

import graphlift


@pytest.fixture(autouse=True)
def disk_cache(tmp_path, monkeypatch):
    """An empty one. No task of a test's outlasts it."""
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    graphlift.reset()
