#!/usr/bin/env python3
"""Prints the licences of the crates that are linked into `reprise` on this platform, with any feature."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"(licen[cs]e|unlicense|copying|copyright|notice)", re.IGNORECASE)
RULE = "=" * 100
# A file that is shorter only points to another.
MIN_LICENCE_BYTES = 40
APACHE = (ROOT / "LICENSE").read_text(encoding="utf-8")
MIT = """\
Permission is hereby granted, free of charge, to any person obtaining a copy of this software and
associated documentation files (the "Software"), to deal in the Software without restriction,
including without limitation the rights to use, copy, modify, merge, publish, distribute, sublicense,
and/or sell copies of the Software, and to permit persons to whom the Software is furnished to do so,
subject to the following conditions:

The above copyright notice and this permission notice shall be included in all copies or substantial
portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT NOT
LIMITED TO THE WARRANTIES OF MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN
NO EVENT SHALL THE AUTHORS OR COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER LIABILITY,
WHETHER IN AN ACTION OF CONTRACT, TORT OR OTHERWISE, ARISING FROM, OUT OF OR IN CONNECTION WITH THE
SOFTWARE OR THE USE OR OTHER DEALINGS IN THE SOFTWARE.
"""
INTRODUCTION = """\
Third-party notices

reprise contains the Rust standard library and the crates below. Some crates are only in builds with CUDA.
Each crate is used unmodified, and its source is at the address given. The licence texts follow the list.
"""

Package = dict[str, Any]


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--all-features"], cwd=ROOT, text=True)


def linked_packages() -> list[Package]:
    # The metadata's own graph also has what tests and build scripts turn on.
    tree = cargo("tree", "--package=reprise", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))["packages"]
    return [it for it in packages if it["source"] and (it["name"], f"v{it['version']}") in linked]


def standard_text(package: Package) -> str:
    """For a crate that is published without its licence."""
    choices = re.split(r" OR | ?/ ?", package["license"] or "")
    if "Apache-2.0" in choices:
        return APACHE
    if "MIT" in choices:
        authors = ", ".join(package["authors"]) or f"the authors of {package['name']}"
        return f"Copyright (c) {authors}\n\n{MIT}"
    raise SystemExit(f"{package['name']} has no licence file, and there is no text here for {choices}")


def licence_texts(package: Package) -> dict[str, str]:
    """By path. They may be at any depth, since a crate can bundle code under another licence."""
    folder = Path(package["manifest_path"]).parent
    paths = [path for path in folder.rglob("*") if LICENCE_FILE.match(path.name) and path.suffix != ".rs"]
    paths += [folder / package["license_file"]] if package["license_file"] else []
    paths = [path for path in sorted(paths) if path.is_file() and path.stat().st_size >= MIN_LICENCE_BYTES]
    texts = {str(path.relative_to(folder)): path.read_text("utf-8", "replace") for path in paths}
    has_own = package["license_file"] or any(path.parent == folder for path in paths)
    return texts if has_own else {"standard text": standard_text(package), **texts}


def main() -> None:
    lines = [INTRODUCTION, "Rust standard library: MIT OR Apache-2.0, https://github.com/rust-lang/rust"]
    # Most crates share a text, but for its white space.
    holders: dict[str, list[str]] = defaultdict(list)
    texts: dict[str, str] = {}

    def add(holder: str, text: str) -> None:
        words = " ".join(text.split())
        holders[words].append(holder)
        texts.setdefault(words, text.strip("\n"))

    add("Rust standard library", APACHE)
    for package in sorted(linked_packages(), key=lambda it: (it["name"], it["version"])):
        name, version, licence = package["name"], package["version"], package["license"] or "its own licence"
        lines.append(f"{name} {version}: {licence}, https://crates.io/crates/{name}/{version}")
        for path, text in licence_texts(package).items():
            add(f"{name} {version} ({path})", text)
    for words, text in texts.items():
        lines += ["", RULE, *holders[words], RULE, "", text]
    print("\n".join(lines))


if __name__ == "__main__":
    main()
