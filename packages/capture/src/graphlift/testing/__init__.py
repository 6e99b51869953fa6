"""Conformance cases, for the authors of back ends and adapters to run. They need no pytest."""

from graphlift.testing.checks import Summary, check_adapter, check_backend

__all__ = ["Summary", "check_adapter", "check_backend"]
