"""Checks a value against a schema of OpenAPI 3.0.

JSON Schema libraries let an unknown field pass, and know neither `nullable` nor `readOnly`.
"""

import re
from dataclasses import dataclass
from typing import Any, Callable, Iterator
from xml.etree import ElementTree

from ..web import Json

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_FORMATS = {
    "date-time": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)",
    "http-date": r"\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT",
    "uuid": r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "byte": r"[A-Za-z0-9+/]*={0,2}",
    "uri": r"[a-z][a-z0-9+.-]*:\S+",
}
# The types that each applies to, and whether a value keeps to it.
_LIMITS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], Any]]] = {
    "minimum": ((int, float), lambda value, limit: value >= limit),
    "maximum": ((int, float), lambda value, limit: value <= limit),
    "multipleOf": ((int, float), lambda value, limit: value % limit == 0),
    "minLength": ((str,), lambda value, limit: len(value) >= limit),
    "maxLength": ((str,), lambda value, limit: len(value) <= limit),
    "minItems": ((list,), lambda value, limit: len(value) >= limit),
    "maxItems": ((list,), lambda value, limit: len(value) <= limit),
    "maxProperties": ((dict,), lambda value, limit: len(value) <= limit),
    "pattern": ((str,), lambda value, limit: re.search(limit, value)),
    "format": ((str,), lambda value, limit: limit not in _FORMATS or re.fullmatch(_FORMATS[limit], value)),
}


def from_xml(element: ElementTree.Element) -> Any:
    """Its text, or else its attributes as "@NAME" and its children. Children of one name make a list."""
    if not len(element) and not element.attrib:
        return element.text or ""
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag, []).append(from_xml(child))
    fields = {name: each[0] if len(each) == 1 else each for name, each in children.items()}
    return fields | {f"@{name}": value for name, value in element.attrib.items()}


def _typed(text: Any, schema: Json) -> Any:
    """What a query, a header or XML means by it. If that is not the schema's type, it stays as it is."""
    kind = schema.get("type")
    if kind == "array":
        return text.split(",") if isinstance(text, str) else text if isinstance(text, list) else [text]
    if not isinstance(text, str):
        return text
    if kind in ("integer", "number") and re.fullmatch(r"-?\d+", text):
        return int(text)
    if kind == "boolean":
        return {"true": True, "false": False}.get(text, text)
    if kind == "object":
        return {"#text": text} if text else {}
    return text


@dataclass(frozen=True)
class Checker:
    schemas: Json  # by name
    request: bool = False
    text: bool = False  # every scalar comes as a string

    def _whole(self, schema: Json) -> Json:
        """With its reference followed, and its `allOf` merged."""
        if "$ref" in schema:
            own = {key: value for key, value in schema.items() if key != "$ref"}
            named = self._whole(self.schemas[schema["$ref"]])
            return named | own if own else named
        if "allOf" not in schema:
            return schema
        merged = {key: value for key, value in schema.items() if key != "allOf"}
        for part in map(self._whole, schema["allOf"]):
            merged = _merged(part, merged)
        return merged

    def problems(self, value: Any, schema: Json, where: str) -> Iterator[str]:
        schema = self._whole(schema)
        if self.request and schema.get("readOnly"):
            yield f"{where} is read-only"
            return
        if value is None and schema.get("nullable"):
            return
        if choices := schema.get("oneOf") or schema.get("anyOf"):
            shared = {key: each for key, each in schema.items() if key not in ("oneOf", "anyOf")}
            tries = (list(self.problems(value, _merged(self._whole(c), shared), where)) for c in choices)
            yield from min(tries, key=len)
            return
        if self.text:
            value = _typed(value, schema)
        if "type" in schema and type(value) not in _TYPES[schema["type"]]:
            yield f"{where} must be of type {schema['type']}, but is {value!r:.80}"
            return
        if "enum" in schema and value not in schema["enum"]:
            yield f"{where} must be one of {schema['enum']!r:.300}, but is {value!r:.80}"
        for name in sorted(_LIMITS.keys() & schema.keys()):
            types, holds = _LIMITS[name]
            if type(value) in types and not holds(value, schema[name]):
                yield f"{where} breaks its {name} of {schema[name]}: it is {value!r:.80}"
        if isinstance(value, dict):
            yield from self._fields(value, schema, where)
        elif isinstance(value, list) and "items" in schema:
            for item in value:
                yield from self.problems(item, schema["items"], f"{where}[]")

    def _fields(self, value: Json, schema: Json, where: str) -> Iterator[str]:
        known = schema.get("properties", {})
        # An object that names no field is free in form.
        others = schema.get("additionalProperties", "properties" not in schema)
        for name in schema.get("required", []):
            if name not in value and not (self.request and known.get(name, {}).get("readOnly")):
                yield f"{where}.{name} is missing"
        for name, each in value.items():
            if name in known or isinstance(others, dict):
                yield from self.problems(each, known.get(name, others), f"{where}.{name}")
            elif not others:
                yield f"{where}.{name} is unknown"


def _merged(one: Json, other: Json) -> Json:
    merged = one | other
    if "properties" in merged:
        merged["properties"] = one.get("properties", {}) | other.get("properties", {})
    merged["required"] = one.get("required", []) + other.get("required", [])
    return merged
