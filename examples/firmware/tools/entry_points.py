"""Lists keyway's public functions, from rustdoc's JSON, so that the proof can miss none.

Usage: entry_points.py plain JSON          prints the ones that are not generic, as Rust
       entry_points.py check JSON IMAGE    fails if the image's table lacks any generic one
"""

import json
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Item = dict[str, Any]

# Formatting runs core's code, which can panic. The others are written by those crates' macros.
OTHERS_TRAITS = ("core::fmt::", "core::error::", "bitfield::", "defmt::", "zerocopy::")
# Its body is one call to a backend from another crate, so none of keyway's can stand for it.
FORWARDS_TO_OTHERS = "<keyway::Nic<?>>::io"


@dataclass(frozen=True)
class Function:
    path: str
    is_plain: bool
    file: str
    lines: range

    def is_described_by(self, frame: Item) -> bool:
        name = frame["FunctionName"]
        is_here = frame["StartFileName"].endswith(self.file) and frame["StartLine"] in self.lines
        # Rustdoc puts what a macro writes at its call, and the debug information in its body.
        module = self.file.removeprefix("stack/src/").removesuffix(".rs").replace("/", "::")
        is_from_macro = len(self.lines) == 1 and name.startswith(f"keyway::{module}::")
        return (is_here or is_from_macro) and self.path.split("::")[-1] in re.split(r"\W+", name)


class Crate:
    def __init__(self, file: str) -> None:
        self.doc: Item = json.loads(Path(file).read_text())
        self.paths: dict[int, str] = {}
        self.name_all(self.item(self.doc["root"]), "keyway")

    def item(self, number: int) -> Item:
        found: Item = self.doc["index"][str(number)]
        return found

    def items(self, numbers: list[int]) -> list[Item]:
        return [self.item(number) for number in numbers if str(number) in self.doc["index"]]

    def name_all(self, module: Item, path: str) -> None:
        """Finds a public path for everything in a module."""
        for child in self.items(module["inner"]["module"]["items"]):
            use = child["inner"].get("use")
            inner = path if use and use["is_glob"] else f"{path}::{(use or child)['name']}"
            for target in self.items([use["id"]]) if use else [child]:
                self.paths.setdefault(target["id"], inner)
                if "module" in target["inner"]:
                    self.name_all(target, inner)

    def functions(self) -> Iterator[Function]:
        blocks: set[int] = set()
        for number, path in self.paths.items():
            [(kind, inner)] = self.item(number)["inner"].items()
            if kind == "function":
                yield function(self.item(number), path, is_plain=True)
            elif kind in ("struct", "enum", "union"):
                blocks.update(inner["impls"])
            elif kind == "trait":
                blocks.update(inner["implementations"])
                for method in filter(has_body, self.items(inner["items"])):
                    yield function(method, f"{path}::{method['name']}", is_plain=False)
        for block in self.items(sorted(blocks)):
            yield from self.methods(block)

    def methods(self, block: Item) -> Iterator[Function]:
        impl, trait = block["inner"]["impl"], block["inner"]["impl"]["trait"]
        if block["crate_id"] or impl["blanket_impl"] or "automatically_derived" in block["attrs"]:
            return
        owner = self.type_name(impl["for"])
        if trait:
            name = self.type_name({"resolved_path": trait})
            if name.startswith(OTHERS_TRAITS):
                return
            owner += f" as {name}"
        is_plain = not has_parameters(impl) and "?" not in owner
        for method in filter(has_body, self.items(impl["items"])):
            yield function(method, f"<{owner}>::{method['name']}", is_plain)

    def type_name(self, described: Item) -> str:
        """A type as Rust spells it, with `?` for any part that a person must choose."""
        match described:
            case {"primitive": str(name)}:
                return name
            case {"tuple": []}:
                return "()"
            case {"resolved_path": {"id": number, "args": arguments}}:
                home = self.doc["paths"].get(str(number), {"path": ["?"]})["path"]
                name = self.paths.get(number) or "::".join(home[:-1][:2] + home[-1:])
                given = (arguments or {}).get("angle_bracketed", {}).get("args", [])
                names = [self.type_name(a.get("type", {})) for a in given if "lifetime" not in a]
                return f"{name}<{', '.join(names)}>" if names else name
        return "?"


def function(item: Item, path: str, is_plain: bool) -> Function:
    span, inner = item["span"], item["inner"]["function"]
    lines = range(span["begin"][0], span["end"][0] + 1)
    return Function(path, is_plain and not has_parameters(inner), span["filename"], lines)


def has_body(item: Item) -> bool:
    return bool(item["inner"].get("function", {}).get("has_body"))


def has_parameters(inner: Item) -> bool:
    return any("lifetime" not in parameter["kind"] for parameter in inner["generics"]["params"])


def functions_in_table(image: str) -> list[Item]:
    """What the debug information of an unoptimised image says of each address in its table."""
    command = ["llvm-objcopy", "-Obinary", "--only-section=.entry_points", image, "-"]
    addresses = [
        hex(word) for (word,) in struct.iter_unpack("<I", subprocess.check_output(command))
    ]
    command = ["llvm-symbolizer", "--output-style=JSON", f"--obj={image}", *addresses]
    return [found["Symbol"][-1] for found in json.loads(subprocess.check_output(command))]


def check(functions: list[Function], image: str) -> int:
    table = functions_in_table(image)
    functions = [function for function in functions if function.path != FORWARDS_TO_OTHERS]
    missing = [f for f in functions if not f.is_plain and not any(map(f.is_described_by, table))]
    for function in missing:
        where = f"{function.file}:{function.lines.start}"
        print(f"{where}: the proof's table lacks {function.path}", file=sys.stderr)
    if missing:
        print("Name each in examples/firmware/proof/src, with its types.", file=sys.stderr)
        return 1
    print(f"The proof covers all {len(functions)} public functions.")
    return 0


def main() -> int:
    match sys.argv[1:]:
        case ["plain", doc]:
            paths = sorted({f.path for f in Crate(doc).functions() if f.is_plain})
            print("proved! {", *(f"    {path}," for path in paths), "}", sep="\n")
            return 0
        case ["check", doc, image]:
            return check(list(Crate(doc).functions()), image)
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
