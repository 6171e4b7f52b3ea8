"""Imports flow one way, as the map in CONTRIBUTING.md says."""

import re
from pathlib import Path

import smtrace

PACKAGE = Path(smtrace.__file__).parent
LAYERS = [
    *(
        "laws",
        "runtime",
        "compilation",
        "figures",
        "io",
        "masks",
        "peptide",
        "models",
        "inference",
        "kinetics",
        "results",
    ),
    *("analysis", "preparation", "experiments", "fitting", "simulation", "workflow", "batch", "comparison"),
    *("plot", "options", "report", "app", "cli"),
]


def find_imports(path):
    """Return the modules of the package that a file imports, as dotted names without `smtrace.`."""
    return set(re.findall(r"^\s*from smtrace(?:\.| import )([\w.]+)", path.read_text(encoding="utf-8"), re.M))


def find_imported_layers():
    imported = {}
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        modules = find_imports(path) - ({"analysis.verdict"} if layer == "peptide" else set())
        imported.setdefault(layer, set()).update({module.split(".")[0] for module in modules} - {layer})
    del imported["__init__"]
    return imported


def test_no_layer_imports_a_later_one():
    for layer, imported in find_imported_layers().items():
        assert imported <= set(LAYERS[: LAYERS.index(layer)]), layer


def test_the_peptide_module_shares_only_utilities_and_the_verdict():
    assert find_imported_layers()["peptide"] <= {"runtime", "compilation", "figures", "io"}
    assert not find_imports(PACKAGE / "analysis" / "verdict.py")
