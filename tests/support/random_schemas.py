"""Random schemas over few names and small limits, and values that often fit them."""

import itertools

from hypothesis import strategies as st

SCALARS = [
    None,
    True,
    False,
    -3,
    -1,
    0,
    1,
    2,
    3,
    4,
    6,
    0.5,
    2.5,
    "",
    "a",
    "b",
    "ab",
    "abc",
    "7",
    "é",
]
_PATTERNS = ["^a$", "^[ab]{1,2}$", "^a", "b$", "b", "^[a-c]*$", "^a$|^[0-9]$", "^.{0,2}$"]
_SMALL = st.integers(0, 3)
_NAMES = st.sampled_from("abc")


def _some(fixed, **optional):
    return st.fixed_dictionaries({k: st.just(v) for k, v in fixed.items()}, optional=optional)


_RANGE = {"minimum": st.integers(-2, 2), "maximum": st.integers(0, 5)}
_LEAVES = st.one_of(
    st.sampled_from([True, False, {"type": "null"}, {"type": "boolean"}, {"$ref": "#/$defs/tree"}]),
    st.lists(st.sampled_from(SCALARS), min_size=1, max_size=3).map(lambda values: {"enum": values}),
    _some({"type": "integer"}, **_RANGE, exclusiveMaximum=_SMALL, multipleOf=st.integers(1, 3)),
    _some({"type": "integer", "minimum": 0, "maximum": 4}, multipleOf=st.integers(1, 3)),
    _some({"type": "number"}, **_RANGE, exclusiveMinimum=_SMALL, multipleOf=st.just(0.5)),
    _some(
        {"type": "string"}, minLength=_SMALL, maxLength=_SMALL, pattern=st.sampled_from(_PATTERNS)
    ),
    _some({"type": ["string", "null"], "maxLength": 2}, pattern=st.sampled_from(_PATTERNS)),
)
_TREE = {"type": "array", "maxItems": 1, "items": {"$ref": "#/$defs/tree"}}


def _compounds(parts):
    several = st.lists(parts, min_size=1, max_size=2)
    members = {
        "properties": st.dictionaries(_NAMES, parts, max_size=2),
        "required": st.lists(_NAMES, max_size=2, unique=True),
    }
    items = {"prefixItems": several, "minItems": _SMALL, "uniqueItems": st.booleans()}
    return st.one_of(
        _some({"type": "array"}, **items, items=parts, maxItems=_SMALL, contains=parts),
        st.builds(dict, _some({"type": "array", "maxItems": 2}, **items), items=parts),
        _some({"type": "object", "additionalProperties": False}, **members),
        _some(
            {"type": "object"},
            **members,
            additionalProperties=parts,
            patternProperties=st.dictionaries(st.sampled_from(_PATTERNS), parts, max_size=1),
            propertyNames=st.just({"enum": ["a", "b"]}),
            minProperties=_SMALL,
            maxProperties=_SMALL,
        ),
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf"]), several, min_size=1, max_size=1
        ),
        st.fixed_dictionaries({"if": parts, "then": parts, "else": parts}),
        st.fixed_dictionaries({"not": parts, "allOf": several}),
    )


PARTS = st.recursive(_LEAVES, _compounds, max_leaves=4)


def whole(part):
    return {"allOf": [part], "$defs": {"tree": _TREE}}


def values():
    """Every scalar, and small arrays and objects of some."""
    inner = [None, True, 0, 1, 4, 0.5, "", "a", "ab", [], [[]], [0], {}, {"a": 0}]
    few = [None, 0, 4, "a", []]
    yield from SCALARS
    yield from ([], {}, [0, 1, 2], ["a", "a", "a", "a"])
    for value in inner:
        yield from ([value], *({name: value} for name in ("a", "b", "c", "ab")))
    for first, second in itertools.product(few, few):
        yield from ([first, second], {"a": first, "b": second})
