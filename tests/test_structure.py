"""The rules of docs/architecture.md that import-linter cannot hold."""

import ast
import dataclasses
import graphlib
import inspect
import re

import grimp

from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store import cluster, interface, reports, workflows
from support.paths import ROOT

CORE = ROOT / "supervisor/rota_supervisor/core"
MUTATORS = {"pop", "popitem", "clear", "update", "setdefault"}


def test_no_module_imports_itself_through_others_even_inside_a_function():
    graph = grimp.build_graph("rota", "rota_protocol", "rota_workers", "rota_supervisor", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "rota_supervisor.core.turn" in graphlib.TopologicalSorter(imports).static_order()


def changes_a_worker(path):
    """Whether it assigns to, or changes in place, an attribute that is named as a worker's field."""
    fields = {field.name for field in dataclasses.fields(Worker)} - {"options"}
    for node in ast.walk(ast.parse(path.read_text())):
        sets_an_item = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if sets_an_item or (isinstance(node, ast.Attribute) and node.attr in MUTATORS):
            target = node.value
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            target = node
        else:
            continue
        if isinstance(target, ast.Attribute) and (
            target.attr in fields or "worker" in ast.unparse(target.value).split("_")
        ):
            return True
    return False


def test_only_the_registry_changes_a_worker():
    assert [path.name for path in CORE.rglob("*.py") if changes_a_worker(path)] == ["registry.py"]


def test_the_core_opens_no_file():
    names = {
        node.id
        for path in CORE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Name)
    }
    assert "len" in names
    assert names.isdisjoint({"open", "os", "time"})


def test_the_stores_interface_stays_small():
    parts = (
        interface.Store,
        interface.Queue,
        interface.Limits,
        interface.History,
        interface.Jobs,
        cluster.Cluster,
    )
    methods = [
        name
        for part in parts
        for name, member in vars(part).items()
        if inspect.isfunction(member) and name[0] != "_"
    ]
    assert "apply" in methods
    assert len(methods) < 64
    assert len([name for name in vars(reports.Reports) if name[0] != "_"]) < 20
    assert len([name for name in vars(workflows.Workflows) if name[0] != "_"]) < 12


def test_every_file_that_the_architecture_page_names_exists():
    folders = {
        "protocol": "protocol/rota_protocol",
        "workers": "workers/rota_workers",
        "supervisor": "supervisor/rota_supervisor",
    }
    folders |= {
        "core": "supervisor/rota_supervisor/core",
        "store": "supervisor/rota_supervisor/store",
        "rota": "rota",
        "tests": "tests",
    }
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(rf"`({'|'.join(folders)})/(?!rota_)([\w/.]*)`", page)
    assert len(named) > 50
    assert [(top, rest) for top, rest in named if not (ROOT / folders[top] / rest).exists()] == []
