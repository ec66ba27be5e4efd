"""Fails if the files of one crate, or its folders, import each other in a circle.

A re-export counts as the item's own file.
"""

import re
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RE_EXPORT = re.compile(r"\bpub(?:\(\w+\))? use ([^;]*);")
IMPORT = re.compile(r"\buse ([^;]*);")
PATH_IN_CODE = re.compile(r"(?<![:\w])\w+(?:::\w+)+")

Name = tuple[str, ...]


def leaves(tree: str) -> list[str]:
    """`a::{b, c::{d, e}}` has the leaves `a::b`, `a::c::d` and `a::c::e`."""
    tree = re.sub(r"\s+", "", re.sub(r" as \w+", "", tree))
    while innermost := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        spelt_out = ",".join(innermost[1] + leaf for leaf in innermost[2].split(",") if leaf)
        tree = tree[: innermost.start()] + spelt_out + tree[innermost.end() :]
    return tree.split(",")


class Crate:
    def __init__(self, folder: Path) -> None:
        self.code: dict[Name, str] = {}
        for file in folder.rglob("*.rs"):
            parts = file.relative_to(folder).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
            without_tests = file.read_text().split("#[cfg(test)]\nmod tests {")[0]
            self.code[module] = re.sub(r"//.*", "", without_tests)
        self.re_exports: dict[Name, Name] = {}
        for module, code in self.code.items():
            for path in (leaf for tree in RE_EXPORT.findall(code) for leaf in leaves(tree)):
                if item := self.absolute(module, path):
                    self.re_exports[(*module, item[-1])] = item

    def absolute(self, module: Name, path: str) -> Name | None:
        """None for a path into another crate."""
        first, *rest = path.split("::")
        if first == "crate":
            return tuple(rest)
        if first == "self":
            return (*module, *rest)
        if first == "super":
            return self.absolute(module[:-1], "::".join(rest if rest[:1] == ["super"] else ["self", *rest]))
        return (*module, first, *rest) if (*module, first) in self.code else None

    def home(self, item: Name) -> Name:
        depth = max(depth for depth in range(len(item) + 1) if item[:depth] in self.code)
        original = self.re_exports.get(item[: depth + 1]) if depth < len(item) else None
        return self.home(original) if original else item[:depth]

    def imports(self, module: Name) -> set[Name]:
        code = RE_EXPORT.sub("", self.code[module])
        paths = [leaf for tree in IMPORT.findall(code) for leaf in leaves(tree)]
        paths += PATH_IN_CODE.findall(IMPORT.sub("", code))
        items = (self.absolute(module, path) for path in paths)
        return {self.home(item) for item in items if item} - {module}


def circle_in(graph: dict[Name, set[Name]]) -> str | None:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return " <- ".join("::".join(module) or "crate" for module in error.args[1])
    return None


def between_folders(files: dict[Name, set[Name]]) -> dict[Name, set[Name]]:
    """Takes each top-level folder of a crate as one module."""
    folders: dict[Name, set[Name]] = {}
    for module, imports in files.items():
        folders.setdefault(module[:1], set()).update(other[:1] for other in imports if other[:1] != module[:1])
    return folders


def main() -> int:
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    circles = 0
    for folder in ["interfaces/cli", *(f"{member}/src" for member in members)]:
        crate = Crate(ROOT / folder)
        files = {module: crate.imports(module) for module in crate.code}
        if circle := circle_in(files) or circle_in(between_folders(files)):
            print(f"{folder}: {circle}. Move what they share into a file of its own.")
            circles += 1
    return circles


if __name__ == "__main__":
    sys.exit(main())
