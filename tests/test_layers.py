import ast
from graphlib import TopologicalSorter

from support import ROOT

# Lowest first. A layer imports from itself and from those before it.
LAYERS = [
    *("errors", "config", "storage", "numerics", "optimizers", "equations", "integrators", "data", "observations"),
    *(
        "models",
        "inference",
        "solvers.collocation",
        "solvers.forward",
        "solvers.stationary",
        "solvers.standard",
        "baselines",
        "solvers.shooting",
        "papers.ppts",
        "papers.ddonn",
        "reporting",
    ),
    *("runs", "cli", "api"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "pinn_runner").rglob("*.py")
}


def find_layer(name):
    return next((layer for layer in LAYERS if f"{name}.".startswith(f"pinn_runner.{layer}.")), None)


def list_imports():
    """Pairs of a module and a name that it imports, inside a function or not."""
    for module, path in MODULES.items():
        assert find_layer(module) or path.name == "__init__.py", f"{module} is in no layer"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name) for alias in node.names)


def test_layers_import_downward_only():
    internal = [(module, name) for module, name in list_imports() if find_layer(name)]
    assert [pair for pair in internal if LAYERS.index(find_layer(pair[1])) > LAYERS.index(find_layer(pair[0]))] == []


def test_no_module_is_in_an_import_cycle():
    graph = {module: set() for module in MODULES}
    for module, name in list_imports():
        graph[module] |= {name, name.rpartition(".")[0]} & MODULES.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)  # a cycle raises CycleError


def test_only_the_command_line_imports_hydra():
    assert {find_layer(module) for module, name in list_imports() if name.partition(".")[0] == "hydra"} == {"cli"}
