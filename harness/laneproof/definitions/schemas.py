"""Whether a JSON Schema is one, and stands by itself."""

from typing import Any


def schema_problem(schema: Any) -> str | None:
    """Why `schema` cannot be used, or None."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    if not isinstance(schema, dict | bool):
        return "a JSON Schema is an object, true or false"
    dialect = schema.get("$schema", "") if isinstance(schema, dict) else ""
    if not isinstance(dialect, str):
        return "not a valid JSON Schema: $schema should be a string"
    draft: Any = jsonschema.validators.validator_for(schema)
    try:
        # No format check: `re` would refuse patterns that JSON Schema allows, such as \p{L}.
        draft.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        return f"not a valid JSON Schema at {error.json_path}: {error.message[:200]}"
    root = specification_with(dialect, default=DRAFT202012).create_resource(schema)
    empty: Registry[Any] = Registry()
    pending = [(root, empty.resolver_with_root(root))]
    while pending:
        resource, resolver = pending.pop()
        reference = resource.contents.get("$ref") if isinstance(resource.contents, dict) else None
        try:
            if isinstance(reference, str):
                resolver.lookup(reference)
        except (Unresolvable, ValueError):
            return f'$ref "{reference}" is not in this schema, and nothing is ever fetched'
        pending += [(sub, resolver.in_subresource(sub)) for sub in resource.subresources()]
    return None
