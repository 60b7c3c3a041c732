"""The names that HTML and CSS know, in lower case. scripts/update_web_words.py writes the data."""

import json
from importlib.resources import files

_LINES = json.loads(files(__package__).joinpath("words.json").read_text("utf-8"))


def _words(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


HTML_ELEMENTS = _words(*_LINES["html_elements"])
ELEMENTS = HTML_ELEMENTS | _words(*_LINES["foreign_elements"])
ATTRIBUTES = _words(*_LINES["attributes"])

AT_RULES = _words(*_LINES["at_rules"])
PSEUDOS = _words(*_LINES["pseudos"])
PROPERTIES = _words(*_LINES["properties"])
FUNCTIONS = _words(*_LINES["functions"])
KEYWORDS = _words(*_LINES["keywords"])
# These take words of the author's own, as font-family and counter() do.
NAMING_PROPERTIES = _words(*_LINES["naming_properties"])
NAMING_FUNCTIONS = _words(*_LINES["naming_functions"])

SYNTAX: dict[str, str] = _LINES["syntax"]
"""The grammar of each `type`, `function()` and `'property'`."""

_UNITS_BY_TYPE = {
    "length": _words(
        "px cm mm q in pt pc em rem ex rex cap rcap ch rch ic ric lh rlh",
        *(
            box + side
            for box in ("v", "sv", "lv", "dv", "cq")
            for side in ("w", "h", "i", "b", "min", "max")
        ),
    ),
    "angle": _words("deg grad rad turn"),
    "time": _words("s ms"),
    "flex": _words("fr"),
    "resolution": _words("dpi dpcm dppx x"),
    "frequency": _words("hz khz"),
    "decibel": _words("db"),
    "semitones": _words("st"),
}
UNITS = {unit: type_ for type_, units in _UNITS_BY_TYPE.items() for unit in units}
MATH_FUNCTIONS = _words(
    "calc min max clamp round mod rem abs sign pow sqrt hypot log exp",
    "sin cos tan asin acos atan atan2 progress random sibling-index sibling-count",
    "calc-size anchor anchor-size",
)
CSS_WIDE_KEYWORDS = _words("inherit initial unset revert revert-layer")
MEDIA_FEATURES = _words(*_LINES["media_features"])
MEDIA_WORDS = _words(
    "and or not only all print screen speech",
    "aural braille embossed handheld projection tty tv",
)
VOID_ELEMENTS = _words("area base br col embed hr img input link meta param source track wbr")
OPTIONAL_END = _words(
    "html head body p li dt dd rb rt rp rtc optgroup option",
    "caption colgroup thead tbody tfoot tr td th",
)
