"""Imports point one way: targets -> backends -> the layers of the core. Only standalone files import an SDK."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BACKENDS = {path.name for path in (ROOT / "backends").iterdir()}
TARGETS = {path.name for path in (ROOT / "targets").iterdir()}
OURS = BACKENDS | TARGETS | {"edgedeploy"}
# From the top down, as in docs/architecture.md. Each imports only from those after it.
LAYERS = """
    __main__ cli
    __init__ api rules
    compare devices packaging cascade runtime
    pipeline
    verify
    passes.lower passes.decode passes.prune passes.precision passes.nms passes.split passes.cheapest_cut passes.handover
    passes.padding passes.optimise passes.legalise passes.images passes.normalise passes.rules
    passes.capabilities passes
    sources samples recognition custom
    contracts recipe
    tasks
    graph
    standalone support _version
""".split()  # noqa: SIM905
VENDORS = re.compile(r"myriad|tensorrt|luxonis|depthai|jetson|openvino\b(?! IR)|\b(oak|rtx|shaves)\b", re.IGNORECASE)
SDKS = {
    "tensorflow",
    "tf2onnx",
    "keras",
    "ai_edge_litert",
    "openvino",
    "tensorrt",
    "tensorrt_rtx",
    "depthai",
    "blobconverter",
}


def modules_imported_by(path):
    """Every import counts, also one inside a function or for the type checker."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


def imports(path):
    return {name.partition(".")[0] for name in modules_imported_by(path)}


def loaded_packages(path):
    """What must be installed for the file to run. A relative import stays among the files that travel with it."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    # What only the type checker imports does not count.
    typing = [node for node in nodes if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
    skipped = {inner for node in typing for statement in node.body for inner in ast.walk(statement)}
    names = set()
    for node in set(nodes) - skipped:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def rank(module):
    """The place in LAYERS of the package that holds this module."""
    inner = module.removeprefix("edgedeploy.").removesuffix(".__init__") + "."
    holders = [name for name in LAYERS if inner.startswith(f"{name}.")]
    return LAYERS.index(max(holders, key=len) if holders else "__init__")


def upward_imports(path):
    own = rank(".".join(path.relative_to(ROOT).with_suffix("").parts))
    ours = (name for name in modules_imported_by(path) if name.partition(".")[0] == "edgedeploy")
    return [name for name in ours if rank(name) < own]


def test_the_core_imports_only_downwards():
    found = {str(path): names for path in (ROOT / "edgedeploy").rglob("*.py") if (names := upward_imports(path))}
    assert found == {}


def test_every_part_of_the_core_has_its_layer():
    parts = {path.stem for path in (ROOT / "edgedeploy").iterdir() if path.suffix in ("", ".py")}
    parts |= {f"passes.{path.stem}" for path in (ROOT / "edgedeploy" / "passes").iterdir()}
    assert parts - {"__pycache__", "passes.__pycache__", "passes.__init__"} == set(LAYERS)


@pytest.mark.parametrize(
    "text",
    [
        "def late():\n    from edgedeploy.verify import judge",
        "if TYPE_CHECKING:\n    from edgedeploy.support.errors import UsageError\n    import edgedeploy.sources",
        "from edgedeploy import pipeline",
        "from edgedeploy import Build",
        "from ..passes import lower",
    ],
)
def test_an_upward_import_is_found_wherever_it_hides(text, monkeypatch):
    monkeypatch.setattr(Path, "read_text", lambda path: text)
    assert len(upward_imports(ROOT / "edgedeploy" / "graph" / "core.py")) == 1


def circles_between_folders(packages):
    """In every folder, what lies in it must have an order in which each subfolder imports only from what follows."""
    needs = {}
    for package in packages:
        for path in package.rglob("*.py"):
            own = path.relative_to(package.parent).with_suffix("").parts
            for name in modules_imported_by(path):
                other = name.removeprefix(f"{package.parent.name}.").split(".")
                depth = next((index for index, (a, b) in enumerate(zip(own, other, strict=False)) if a != b), 0)
                if depth:
                    parent = package.parent.joinpath(*own[:depth])
                    is_module = (parent / other[depth]).is_dir() or (parent / f"{other[depth]}.py").exists()
                    if (target := other[depth] if is_module else "__init__") != own[depth]:
                        needs.setdefault(parent / own[depth], set()).add(parent / target)

    def reach(part, seen):
        for each in needs.get(part, set()) - seen:
            seen.add(each)
            reach(each, seen)
        return seen

    return sorted(part.name for part in needs if part.is_dir() and part in reach(part, set()))


def test_no_folder_is_part_of_a_circle_of_imports():
    assert circles_between_folders([ROOT / "edgedeploy", *ROOT.glob("backends/*"), *ROOT.glob("targets/*")]) == []


def test_a_circle_between_folders_is_found(monkeypatch):
    read, extra = Path.read_text, "\ndef late():\n    from edgedeploy_myriad.speed import estimate"
    monkeypatch.setattr(Path, "read_text", lambda path: read(path) + extra * (path.name == "blob.py"))
    assert {"artifact", "speed"} <= {*circles_between_folders([ROOT / "backends/edgedeploy_myriad"])}


def test_below_the_command_line_the_core_names_no_vendor():
    # A custom operator's launcher is CUDA by its public definition, and its outline says which targets need which part.
    exempt = ("edgedeploy/cli/", "edgedeploy/__init__.py", "sources/scaffold.py")
    files = [path for path in (ROOT / "edgedeploy").rglob("*.py") if not any(map(path.as_posix().count, exempt))]
    assert [path for path in files if VENDORS.search(path.read_text())] == []


@pytest.mark.parametrize(("folder", "forbidden"), [("edgedeploy", BACKENDS | TARGETS), ("backends", TARGETS)])
def test_no_layer_imports_one_above_it(folder, forbidden):
    assert [path for path in (ROOT / folder).rglob("*.py") if imports(path) & forbidden] == []


def test_a_file_that_imports_a_vendors_sdk_is_standalone():
    files = [path for folder in ("edgedeploy", "backends", "targets") for path in (ROOT / folder).rglob("*.py")]
    with_sdk = [path for path in files if loaded_packages(path) & SDKS]
    assert with_sdk
    assert [path for path in with_sdk if loaded_packages(path) & OURS] == []
