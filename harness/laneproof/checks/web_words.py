"""The names that HTML and CSS know, in lower case. scripts/update_web_words.py writes the data."""

import json
from importlib.resources import files

_LINES = json.loads(files(__package__).joinpath("web_words.json").read_text("utf-8"))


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

UNITS = _words(
    "px cm mm q in pt pc fr deg grad rad turn s ms hz khz dpi dpcm dppx x db st",
    "em rem ex rex cap rcap ch rch ic ric lh rlh",
    *(
        box + side
        for box in ("v", "sv", "lv", "dv", "cq")
        for side in ("w", "h", "i", "b", "min", "max")
    ),
)
MEDIA_WORDS = _words(
    "and or not only all print screen speech",
    "aural braille embossed handheld projection tty tv",
)
VOID_ELEMENTS = _words("area base br col embed hr img input link meta param source track wbr")
OPTIONAL_END = _words(
    "html head body p li dt dd rb rt rp rtc optgroup option",
    "caption colgroup thead tbody tfoot tr td th",
)
