"""HTML as a tree to query and to compare."""

from itertools import islice
from typing import TYPE_CHECKING

from laneproof.checks.html_errors import repaired
from laneproof.checks.html_tags import tags

if TYPE_CHECKING:
    from bs4 import BeautifulSoup, Tag


def parse_dom(text: str) -> "BeautifulSoup":
    from bs4 import BeautifulSoup

    # By itself lxml predates HTML5: it leaves a <p> open across <section>, and <main> in <head>.
    return BeautifulSoup(repaired(text), "lxml")


def outline(dom: "BeautifulSoup") -> list[object]:
    """Equal for pages that differ only in quoting, attribute order, comments or indentation."""
    from bs4.element import NavigableString, PreformattedString, Tag

    nodes: list[object] = []
    depths = {id(dom): 0}
    for node in dom.descendants:
        depth = depths[id(node.parent)] + 1
        if isinstance(node, Tag):
            depths[id(node)] = depth
            nodes.append([depth, node.name, node.attrs])
        elif isinstance(node, NavigableString) and not isinstance(node, PreformattedString):
            exact = node.parent is not None and node.parent.name in ("pre", "textarea", "script")
            if text := str(node) if exact else " ".join(node.split()):
                nodes.append([depth, text])
    return nodes


def elements(dom: "BeautifulSoup") -> list["Tag"]:
    """Every element in order, several times as fast as `find_all`."""
    from bs4 import Tag

    return [node for node in dom.descendants if isinstance(node, Tag)]


def position_of(text: str, element: "Tag", *, inside: bool = False) -> int:
    """Where an element's start tag begins, or its content; 0 if the tag is only implied."""
    earlier = sum(node.name == element.name for node in element.find_all_previous(True))
    written = (tag for tag in tags(text) if tag.name == element.name and not tag.closes)
    return next((tag.end if inside else tag.start for tag in islice(written, earlier, None)), 0)
