import ast
from pathlib import Path

import tocsin

ROOT = Path(tocsin.__file__).parent
ORDER = (
    *("errors", "jit", "atomic", "settings", "packing", "flows", "anonymization", "features", "synthetic"),
    *("federation", "methods", "detection", "response", "site", "deployment", "training", "evaluation", "demo"),
    *("console", "cli"),
)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == "tocsin":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tocsin."):
            yield node.module.split(".")[1]


def test_imports_point_one_way():
    backwards = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in ROOT.rglob("*.py")
        if not (own := path.relative_to(ROOT).parts[0].removesuffix(".py")).startswith("__")
        for name in imported(path)
        if ORDER.index(name) > ORDER.index(own)
    ]
    assert backwards == []
