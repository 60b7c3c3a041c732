"""Rewrite checks/web/words.json, the names and grammars of HTML and CSS, from the W3C's extracts.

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

TARGET = Path(__file__).parents[1] / "harness/laneproof/checks/web/words.json"
PACKAGES = ["@webref/css", "@webref/elements", "html-element-attributes"]
AUTHORS_NAMES = {"custom-ident", "ident", "ident-token", "declaration-value", "any-value"}

# What the specifications give in prose alone, and what browsers take without one.
MORE = {
    "keywords": "inherit initial unset revert revert-layer r g b h s l w a c x y z alpha size",
    "functions": "format local tech",
    "naming_functions": "format local tech var",
    "attributes": "about autosave content datatype incremental inlist key orient prefix property "
    "resource results role rev typeof vocab webkitdirectory xmlns allowtransparency capture "
    "mozallowfullscreen webkitallowfullscreen switch controlslist disablepictureinpicture "
    "disableremoteplayback elementtiming virtualkeyboardpolicy command commandfor closedby "
    "interestfor",
    "pseudos": "before after first-line first-letter horizontal vertical decrement increment "
    "start end double-button single-button no-button corner-present window-inactive",
    "properties": "font-smooth",
}
MORE_SYNTAX = {
    "paint": "<color> | <url> [ none | <color> ]? | context-fill | context-stroke",
    "timeline-range-name": "cover | contain | entry | exit | entry-crossing | exit-crossing",
    "blend-mode": "plus-darker",
    "'align-items'": "anchor-center",
    "'justify-items'": "anchor-center",
    "'alignment-baseline'": "auto | hanging | before-edge | after-edge",
    "'baseline-shift'": "baseline",
    "'cursor'": "hand",
    "'image-rendering'": "optimizeSpeed",
    "'speak'": "none | normal",
    "'writing-mode'": "lr | lr-tb | rl | rl-tb | tb | tb-rl",
    "'zoom'": "normal | reset",
    **{f"'overflow{axis}'": "overlay" for axis in ("", "-x", "-y", "-block", "-inline")},
    **{f"'{name}'": "<number>" for name in ("cx", "cy", "r", "rx", "ry", "x", "y")},
}


def css_syntax(css: Any) -> dict[str, str]:
    """Each grammar, less its ranges. A name with several takes any of them."""
    named = [(entry["name"], entry.get("syntax")) for entry in [*css["types"], *css["functions"]]]
    named += [(f"'{entry['name']}'", entry.get("syntax")) for entry in css["properties"]]
    syntax = defaultdict(list)
    for name, grammar in [*named, *MORE_SYNTAX.items()]:
        if grammar:
            syntax[name].append(re.sub(r" ?\[[^\[\]<>]*\](?= ?>)", "", " ".join(grammar.split())))
    return {name: " | ".join(dict.fromkeys(syntax[name])) for name in sorted(syntax)}


def css_words(css: Any) -> dict[str, set[str]]:
    rules = [rule for rule in css["atrules"] if rule["name"] not in ("@media", "@container")]
    descriptors = [entry for rule in rules for entry in rule["descriptors"]]
    syntax = defaultdict(str, css_syntax(css))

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
        "media_features": {
            entry["name"]
            for rule in css["atrules"]
            if rule["name"] == "@media"
            for entry in rule["descriptors"]
        },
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
        "keywords": set(
            re.findall(r"(?<![\w@-])[a-zA-Z][\w-]*+(?!\()", re.sub("<.*?>", " ", everything))
        ),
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
    table: dict[str, object] = {
        "sources": [f"{p['name']} {p['version']} ({p['license']})" for p in about]
    }
    for kind, words in (css_words(css) | html_words(modules)).items():
        plain = {word.lower() for word in [*words, *MORE.get(kind, "").split()] if word[0] != "-"}
        table[kind] = textwrap.wrap(" ".join(sorted(plain)), 92, break_on_hyphens=False)
    table["syntax"] = css_syntax(css)
    TARGET.write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
