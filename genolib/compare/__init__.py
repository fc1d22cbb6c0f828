"""Runs side by side."""

from genolib._lazy import exports

__all__, __getattr__ = exports(__name__, {"runs": "CompareSettings start", "comparison": "collect"})
