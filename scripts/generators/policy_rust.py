"""Writes the tables that the bridge needs to read the policy's keys."""

import json
from collections.abc import Iterator

from policy_schema import AnyOf, ListOf, Named, Schema, TableOf, Type

TEMPLATE = """\
//! What the bridge has to know about the policy's keys.

/// The keys that take a duration. JavaScript may give each in milliseconds too.
#[rustfmt::skip]
pub(super) const DURATION_KEYS: &[&str] = &[
{duration_keys}];

/// The fields inside a key's value that JavaScript spells in camelCase: the key, and the path from
/// it to the field. `*` stands for every entry of a table.
#[rustfmt::skip]
pub(super) const NESTED_FIELDS: &[(&str, &[&str])] = &[
{nested_fields}];
"""


def render(schema: Schema) -> str:
    duration_keys = ""
    nested_fields = ""
    for key in schema.records["Policy"].fields:
        if key.type == Named("Duration"):
            duration_keys += f'    "{key.name}",\n'
        for path in field_paths(key.type, schema):
            if "_" in path[-1]:
                nested_fields += f'    ("{key.name}", &{json.dumps(path)}),\n'
    return TEMPLATE.format(duration_keys=duration_keys, nested_fields=nested_fields)


def field_paths(type_: Type, schema: Schema) -> Iterator[list[str]]:
    """Yields the path to every field that a value of this type can hold."""
    match type_:
        case Named(name) if name in schema.records:
            record = schema.records[name]
            # The bridge reads `add` and each of `profiles` as a policy of its own.
            if record.holds_policy_keys:
                return
            for field in record.fields:
                yield [field.name]
                for path in field_paths(field.type, schema):
                    yield [field.name, *path]
        case ListOf(item):
            yield from field_paths(item, schema)
        case TableOf(value):
            for path in field_paths(value, schema):
                yield ["*", *path]
        case AnyOf(options):
            for option in options:
                yield from field_paths(option, schema)
