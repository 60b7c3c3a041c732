"""HTML as a tree to query and to compare."""

import re
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import BeautifulSoup, Tag


def parse_dom(text: str) -> "BeautifulSoup":
    from bs4 import BeautifulSoup

    return BeautifulSoup(text, "lxml")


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


def position_of(text: str, element: "Tag") -> int:
    """Where an element's start tag is likely to be. The tree itself keeps no positions."""
    earlier = len(element.find_all_previous(element.name))
    tags = re.finditer(rf"<{re.escape(element.name)}[\s/>]", text, re.IGNORECASE)
    return next((tag.start() for tag in islice(tags, earlier, None)), 0)
