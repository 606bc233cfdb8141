"""The server's package keeps the shape that docs/architecture.md describes."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest

import countersign
from countersign.registry import FEATURES

PACKAGE = Path(countersign.__file__).parent
SQL = PACKAGE.parents[1] / "sql"
LAYERS = ["hosts", "engine", "registry", "features", "admin", "reads changes", "proposals", "statements", "calls"]
LAYERS += ["policy", "db"]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imported(path):
    """Every name that the file imports, wherever in it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


IMPORTS = {name: {each.removeprefix("countersign.") for each in imported(path)} for name, path in MODULES.items()}
OWN_IMPORTS = {name: used & MODULES.keys() for name, used in IMPORTS.items()}
EDGES = [(name, used) for name, imports in OWN_IMPORTS.items() for used in imports]


def layer(module):
    (place,) = (place for place, names in enumerate(LAYERS) if module.partition(".")[0] in names.split())
    return place


def test_imports_run_downwards_and_never_in_a_circle():
    assert [(name, used) for name, used in EDGES if layer(used) < layer(name)] == []
    assert len(list(graphlib.TopologicalSorter(OWN_IMPORTS).static_order())) == len(MODULES)


def test_no_feature_imports_another():
    def feature(module):
        return next((each.name for each in FEATURES if module.startswith(f"features.{each.name}.")), None)

    assert [
        (name, used) for name, used in EDGES if name != "registry" and feature(used) not in (None, feature(name))
    ] == []


def test_only_the_host_imports_plpy_and_all_else_imports_anywhere():
    assert [name for name, used in IMPORTS.items() if "plpy" in used] == ["hosts.plpython.host"]
    for name in MODULES.keys() - {"hosts.plpython.host", "hosts.plpython.doors"}:
        importlib.import_module(f"countersign.{name}")


def test_the_registry_lists_every_feature_and_its_sql():
    for folder in (PACKAGE, SQL):
        found = {path.name for path in (folder / "features").glob("[a-z]*") if path.is_dir()}
        assert found == {feature.name for feature in FEATURES}


@pytest.mark.parametrize("statement", ["GRANT", "CREATE POLICY"])
def test_all_fixed_grants_are_in_one_file(statement):
    files = [path.name for path in SQL.rglob("*.sql") if re.search(rf"(?m)^{statement} ", path.read_text())]
    assert files == ["grants.sql"]


def test_what_the_engine_says_fits_a_database_in_any_encoding():
    """Its replies, previews and descriptions pass through the database, and LATIN1 has no ellipsis."""
    for path in (Path(__file__).parents[2] / "plpython").rglob("*.py"):
        tree = ast.parse(path.read_text())
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and id(n) not in docstrings)
        assert not [text for text in texts if isinstance(text, str) and "\u2026" in text], path
