"""Tests that need more than Python. They skip on a user's machine, and fail in CI, where nothing may be missing."""

import importlib.util
import os
import shutil

import pytest


def need(*programs, root=False, modules=()):
    missing = [program for program in programs if not shutil.which(program)]
    missing += [module for module in modules if not importlib.util.find_spec(module)]
    if root and os.geteuid() != 0:
        missing.append("root")
    if missing:
        give_up = pytest.fail if os.environ.get("TOCSIN_CI") else pytest.skip
        give_up(f"needs {', '.join(missing)}")
