"""What tree-sitter's grammar takes, being made for editors, and no browser does."""

import re
from collections.abc import Callable, Iterator, Mapping

from tree_sitter import Node

_RESERVED = (
    "break case catch class const continue debugger delete do else enum export extends finally "
    "for function if in instanceof new return switch throw try typeof var void while with"
)
MAX_DEPTH = 200
"""Of a suspect in the tree: finding a node's parent takes time in its depth."""
SUSPECTS = f"""
    [(jsx_element) (jsx_self_closing_element) (decorator)] @foreign
    ((identifier) @reserved (#any-of? @reserved "{'" "'.join(_RESERVED.split())}"))
    ([(identifier) (property_identifier)] @name (#match? @name "[^ -~]"))
    (lexical_declaration kind: "const" (variable_declarator !value) @constant)
    (try_statement !handler !finalizer) @try
    [(arguments) (object) (object_pattern)] @list
    [(program) (statement_block) (switch_body)] @scope
    [(break_statement !label) (continue_statement)] @jump
    (await_expression) @await
    (regex_flags) @flags
    (binary_expression operator: "??") @nullish
"""

_PROBLEMS = {
    "foreign": "a syntax error",
    "reserved": "a reserved word is used as a name",
    "constant": "a constant has no value",
    "try": "try has neither catch nor finally",
}
_LOOPS = {"for_statement", "for_in_statement", "while_statement", "do_statement"}
_FUNCTION_DECLARATIONS = {"function_declaration", "generator_function_declaration"}
_FUNCTIONS = _FUNCTION_DECLARATIONS | {
    "function_expression",
    "generator_function",
    "arrow_function",
    "method_definition",
}
_FLAGS = re.compile(r"(?:([dgimsuvy])(?!.*\1))+")

Breach = tuple[Node, str]
Text = Callable[[Node], str]


def broken_rules(root: Node, suspects: Mapping[str, list[Node]], text: Text) -> Iterator[Breach]:
    """`suspects` are the captures of `SUSPECTS`."""
    for kind, nodes in suspects.items():
        for node in nodes:
            if kind == "scope":
                yield from _declared_twice(node, text)
            elif kind == "list":
                yield from _stray_commas(node)
            elif problem := _PROBLEMS.get(kind) or _problem(kind, node, root, text):
                yield node, problem


def _problem(kind: str, node: Node, root: Node, text: Text) -> str | None:
    match kind:
        case "name" if not text(node).replace("$", "_").isidentifier():
            return "a character cannot be part of a name"
        case "flags" if not _FLAGS.fullmatch(text(node)):
            return "a regular expression has bad flags"
        case "jump":
            targets = _LOOPS | ({"switch_statement"} if node.type == "break_statement" else set())
            around = _nearest(targets | _FUNCTIONS, node, root)
            if not around or around.type not in targets:
                return "there is no loop to leave"
        case "await":
            function = _nearest(_FUNCTIONS, node, root)
            if function and not any(child.type == "async" for child in function.children):
                return "await is outside an async function"
        case "nullish":
            neighbours = [node.parent, *node.named_children]
            operators = (part.child_by_field_name("operator") for part in neighbours if part)
            if any(operator and operator.type in ("||", "&&") for operator in operators):
                return "?? is mixed with || or && without brackets"
    return None


def _nearest(types: set[str], node: Node, root: Node) -> Node | None:
    nearest, around = None, root.child_with_descendant(node)
    while around and around != node:
        if around.type in types:
            nearest = around
        around = around.child_with_descendant(node)
    return nearest


def _stray_commas(items: Node) -> Iterator[Breach]:
    before = ""
    for child in items.children:
        if child.type == "," and before in ("(", "{", ","):
            yield child, "a comma has nothing before it"
        if child.type != "comment":
            before = child.type


def _declared_twice(scope: Node, text: Text) -> Iterator[Breach]:
    statements = scope.named_children
    if scope.type == "switch_body":
        statements = [part for case in statements for part in case.children_by_field_name("body")]
    declared = [found for statement in statements for found in _declarations(statement)]
    function = scope.parent if any(is_lexical for _, is_lexical in declared) else None
    if function and function.type in _FUNCTIONS:
        heads = [*map(function.child_by_field_name, ("parameters", "parameter"))]
        declared = [(name, False) for name in _names([*filter(None, heads)])] + declared
    seen: dict[str, bool] = {}
    for name, is_lexical in declared:
        if text(name) in seen and (is_lexical or seen[text(name)]):
            yield name, "a name is declared twice"
        seen[text(name)] = is_lexical


def _declarations(statement: Node) -> Iterator[tuple[Node, bool]]:
    """Each name, and whether it must be the only one: var and function may repeat theirs."""
    if statement.type in ("lexical_declaration", "variable_declaration"):
        holders = statement.named_children
    elif statement.type in _FUNCTION_DECLARATIONS or statement.type == "class_declaration":
        holders = [statement]
    else:
        return
    for name in _names([*filter(None, (part.child_by_field_name("name") for part in holders))]):
        yield name, statement.type in ("lexical_declaration", "class_declaration")


def _names(patterns: list[Node]) -> Iterator[Node]:
    """Those that the patterns bind, without their keys and defaults."""
    pending = patterns[::-1]
    while pending:
        node = pending.pop()
        if node.type in ("identifier", "shorthand_property_identifier_pattern"):
            yield node
        elif bound := node.child_by_field_name("left") or node.child_by_field_name("value"):
            pending.append(bound)
        else:
            pending += node.named_children[::-1]
