"""JSON Schemas for editors, made from the tables and the readers of figures.

They describe the canonical spelling, and each value by itself. Loading accepts and checks more.
"""

from contextlib import suppress
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from cyclebed.devices import catalog, readers
from cyclebed.devices.families import FAMILIES
from cyclebed.devices.spec import ORIGINS
from cyclebed.scenario.tables import with_all_kinds
from cyclebed.sim import units
from cyclebed.sim.errors import InputError

Schema = dict[str, Any]

_DIALECT = "http://json-schema.org/draft-07/schema#"  # the newest that all editors know
_TEXT = {"type": "string"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_READERS: dict[readers.Reader, Schema] = {
    readers.flag: {"type": "boolean"},
    readers.text: {},
    readers.count: {"type": ["integer", "string"], "minimum": 1},
    readers.names: {"type": "array", "items": _TEXT},
    readers.curve: {"type": "array", "items": {"type": "array"}},
}


def scenario() -> Schema:
    schema = with_all_kinds().model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_Generator
    )
    tables = schema.pop("$defs")
    schema["properties"]["$schema"] = _TEXT
    tables["MachinesTable"]["properties"] |= {"type": _machine_name(), "set": _figures()}
    for table in tables.values():
        if slo := table["properties"].get("slo"):  # TOML reads p99.9 as a table in a table
            slo["additionalProperties"]["anyOf"].append({"type": "object"})
    return {"$schema": _DIALECT, **schema, "definitions": tables | _figure_definitions()}


def machine() -> Schema:
    schema = _figures()
    schema["properties"] |= {
        "$schema": _TEXT,
        "format": {"type": "integer", "minimum": 1, "maximum": catalog.FORMAT},
        "extends": _machine_name(),
        "family": {"enum": list(FAMILIES)},
        "description": _TEXT,
        "sources": {"type": "object"},
    }
    return {"$schema": _DIALECT, "title": "Machine", **schema, "definitions": _figure_definitions()}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Schema:
        """pydantic leaves a bound that follows a validator under its own name for it."""
        inner = super().generate_inner(schema)
        inner.pop("discriminator", None)  # OpenAPI's
        return {_BOUNDS.get(key, key): value for key, value in inner.items()}


def _machine_name() -> Schema:
    return {"anyOf": [{"enum": catalog.names()}, {**_TEXT, "pattern": r"\.toml$|/|^_"}]}


def _readers() -> dict[str, readers.Reader]:
    return {key: read for family in FAMILIES.values() for key, read in family.figures.items()}


def _figures(prefix: str = "") -> Schema:
    """A figure may stand under its dotted key, or in the tables that the dots stand for."""
    keys = [key.removeprefix(prefix) for key in _readers() if key.startswith(prefix)]
    tables = dict.fromkeys(key.partition(".")[0] for key in keys if "." in key)
    properties = {key: {"$ref": f"#/definitions/{prefix}{key}"} for key in keys}
    properties |= {table: _figures(f"{prefix}{table}.") for table in tables}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _figure_definitions() -> dict[str, Schema]:
    definitions = {each.name.title(): each.schema() for each in units.WITH_UNITS}
    for key, read in _readers().items():
        fields = {"value": _value(read), "origin": {"enum": list(ORIGINS)}, "source": _TEXT}
        table = {"type": "object", "properties": fields, "additionalProperties": False}
        definitions[key] = {"anyOf": [fields["value"], table | {"required": ["value"]}]}
    return definitions


def _value(read: readers.Reader) -> Schema:
    """A reader shows what it takes by the example that it accepts."""
    if read in _READERS:
        return _READERS[read]
    for dimension in units.WITH_UNITS:
        with suppress(InputError):
            read(dimension.example)
            return {"$ref": f"#/definitions/{dimension.name.title()}"}
    return {"type": ["number", "string", "array"]}
