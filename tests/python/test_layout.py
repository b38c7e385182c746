"""The files of a crate import each other in one direction only."""

import graphlib
import re

import pytest
from support import ROOT

SOURCES = sorted({path.parent for pattern in ("*/src/lib.rs", "*/*/src/lib.rs") for path in ROOT.glob(pattern)})


def code_of(path):
    """Without comments, and without a module of tests at its end."""
    return re.sub(r"//.*", "", re.split(r"^#\[cfg\(test\)\]\nmod tests \{", path.read_text(), flags=re.M)[0])


def paths_in(code, start):
    """Each path that begins with one of some words, as a list of names. Braces are spread out."""
    for head, rest, group in re.findall(rf"(?<![\w$:])({start})((?:::\w+)*)(?:::\{{([^;]*)\}})?", code):
        items = re.findall(r"(?:^|,)\s*([\w:]+)", re.sub(r"::\{[^}]*\}", "", group)) or [""]
        yield from ([name for name in f"{head}{rest}::{item}".split("::") if name] for item in items)


def imports_of(source):
    """For each module, the modules that it names. A name that the crate's root only passes on leads to its home."""
    files = {}
    for path in source.rglob("*.rs"):
        parts = path.relative_to(source).with_suffix("").parts
        if parts[-1] not in ("main", "tests"):
            files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = code_of(path)
    children = {module: "|".join(it[-1] for it in files if it and it[:-1] == module) or "$^" for module in files}
    homes = {path[-1]: tuple(path[:1]) for path in paths_in(files[()], children[()]) if len(path) > 1}
    imports = {}
    for module, code in files.items():
        imports[module] = set()
        for head, *rest in paths_in(code, f"crate|super|{children[module]}"):
            path = {"crate": (), "super": module[:-1]}.get(head, (*module, head)) + tuple(rest)
            if not rest or rest[0] in ("fail", "tests") or (module == () and head == "crate"):
                continue
            target = max((it for it in files if path[: len(it)] == it), key=len)
            imports[module].add(homes.get(path[0], ()) if target == () else target)
        imports[module].discard(module)
    return imports


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: str(source.parent.relative_to(ROOT)))
def test_no_files_import_each_other_in_a_circle(source):
    graphlib.TopologicalSorter(imports_of(source)).prepare()


def test_the_check_finds_a_circle(tmp_path):
    files = {"lib": "mod a; mod b; pub use a::A;", "a": "use crate::b::{B, C};", "b": "use crate::{A, fail};"}
    for name, code in files.items():
        (tmp_path / f"{name}.rs").write_text(code)
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_of(tmp_path)).prepare()
