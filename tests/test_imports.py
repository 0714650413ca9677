"""No module imports itself through others, not even inside a function or for a type alone."""

import graphlib

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("rota", "rota_protocol", "rota_workers", "rota_supervisor", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "rota_supervisor.core.turn" in graphlib.TopologicalSorter(imports).static_order()
