"""Rewrite checks/web_words.json, the names that HTML and CSS know, from the W3C's extracts.

npm install --prefix DIR @webref/css @webref/elements html-element-attributes
python scripts/update_web_words.py DIR/node_modules
"""

import json
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parents[1] / "harness/laneproof/checks/web_words.json"
PACKAGES = ["@webref/css", "@webref/elements", "html-element-attributes"]
AUTHORS_NAMES = {"custom-ident", "ident", "ident-token", "declaration-value", "any-value"}

# What the specifications give in prose alone, and what browsers take without one.
MORE = {
    "keywords": "inherit initial unset revert revert-layer r g b h s l w a c x y z alpha size "
    "optimizelegibility optimizespeed hand overlay",
    "functions": "format local tech",
    "naming_functions": "format local tech var",
    "attributes": "about autosave content datatype incremental inlist key orient prefix property "
    "resource results role rev typeof vocab webkitdirectory xmlns allowtransparency capture "
    "mozallowfullscreen webkitallowfullscreen switch controlslist disablepictureinpicture "
    "disableremoteplayback elementtiming virtualkeyboardpolicy command commandfor closedby "
    "interestfor",
    "pseudos": "before after first-line first-letter",
}


def css_words(css: Any) -> dict[str, set[str]]:
    rules = [rule for rule in css["atrules"] if rule["name"] not in ("@media", "@container")]
    descriptors = [entry for rule in rules for entry in rule["descriptors"]]
    syntax: dict[str, str] = defaultdict(str)
    for entry in [*css["types"], *css["functions"]]:
        syntax[entry["name"]] += f" {entry.get('syntax', '')}"
    for entry in css["properties"]:
        syntax[f"'{entry['name']}'"] = entry.get("syntax", "<any-value>")

    def takes_names(grammar: str, seen: set[str]) -> bool:
        """Whether a word of the author's own may stand here, outside any function."""
        while (flatter := re.sub(r"(?<=\w)\([^()]+\)", "", grammar)) != grammar:
            grammar = flatter
        parts = set(re.findall(r"<('?[\w-]+'?)[ >]", grammar)) - seen - {"line-names"}
        seen |= parts
        return bool(parts & AUTHORS_NAMES) or any(takes_names(syntax[p], seen) for p in parts)

    everything = " ".join([*syntax.values(), *(entry.get("syntax", "") for entry in descriptors)])
    properties = {entry["name"] for entry in css["properties"]}
    only_descriptors = {entry["name"] for entry in descriptors} - properties
    functions = {entry["name"].removesuffix("()") for entry in css["functions"]}
    return {
        "at_rules": {rule["name"][1:] for rule in css["atrules"]},
        "pseudos": {s["name"].strip(":()") for s in css["selectors"] if s["name"][0] == ":"},
        "properties": properties | only_descriptors,
        "naming_properties": only_descriptors
        | {name for name in properties if takes_names(syntax[f"'{name}'"], set())},
        "functions": functions | set(re.findall(r"([\w-]+)\(", everything)),
        "naming_functions": {
            name
            for name in functions
            if takes_names(syntax[f"{name}()"].replace(f"{name}(", " "), set())
        },
        "keywords": set(re.findall(r"(?<![\w@-])[a-zA-Z][\w-]*", re.sub("<.*?>", " ", everything))),
    }


def html_words(modules: Path) -> dict[str, set[str]]:
    def elements(*specifications: str) -> set[str]:
        files = [modules / f"@webref/elements/{name}.json" for name in specifications]
        return {e["name"] for file in files for e in json.loads(file.read_text())["elements"]}

    attributes = (modules / "html-element-attributes/index.js").read_text()
    svg = ["SVG11", "SVG2", "css-masking-1", "filter-effects-1", "svg-animations", "svg-paths"]
    return {
        "html_elements": elements("html", "html-ruby-extensions"),
        "foreign_elements": elements(*svg, "mathml-core"),
        "attributes": set(re.findall(r"'([a-z-]+)'", attributes)),
    }


def main(modules: Path) -> None:
    css = json.loads((modules / "@webref/css/css.json").read_text())
    about = [json.loads((modules / name / "package.json").read_text()) for name in PACKAGES]
    table = {"sources": [f"{p['name']} {p['version']} ({p['license']})" for p in about]}
    for kind, words in (css_words(css) | html_words(modules)).items():
        plain = {word.lower() for word in [*words, *MORE.get(kind, "").split()] if word[0] != "-"}
        table[kind] = textwrap.wrap(" ".join(sorted(plain)), 92, break_on_hyphens=False)
    TARGET.write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
