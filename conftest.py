"""Tests and notebooks get a fresh runs/ folder, so that they really train."""

import tempfile

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    folder, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    patch.setenv("GENOLIB_RUNS", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
