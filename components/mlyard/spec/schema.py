"""Generate the JSON Schemas of spec files and stack files, for editors."""

import ast
import functools
import inspect
import itertools
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from mlyard.kinds.index import KINDS
from mlyard.model.base import Model
from mlyard.spec import StackSettings

Schema = dict[str, Any]

# The newest draft that every YAML language server understands.
_DRAFT = "http://json-schema.org/draft-07/schema#"
_REFERENCE = "#/definitions/{model}"


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        """Add the fields' docstrings. pydantic can do that too, but at import, which would slow every command."""
        made = super().model_schema(schema)
        for ancestor in reversed([each for each in schema["cls"].__mro__ if issubclass(each, Model)]):
            for name, text in _docstrings(ancestor).items():
                if field := schema["cls"].model_fields.get(name):
                    made["properties"][field.alias]["description"] = text
        return made


@functools.cache
def _docstrings(model: type[Model]) -> dict[str, str]:
    [definition] = ast.parse(inspect.getsource(model)).body
    return {
        ast.unparse(field.target): str(ast.literal_eval(below.value))
        for field, below in itertools.pairwise(ast.iter_child_nodes(definition))
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def spec_schema(*kinds: str) -> Schema:
    """Return the schema of a spec of any of these kinds, or of any kind at all."""
    names = kinds or tuple(KINDS)
    _, generated = models_json_schema(
        [(KINDS[name].model, "validation") for name in names], ref_template=_REFERENCE, schema_generator=_Untitled
    )
    return {
        "$schema": _DRAFT,
        "title": "mlyard spec",
        "type": "object",
        "required": ["apiVersion", "kind"],
        "properties": {"kind": {"enum": list(names)}},
        "allOf": [
            {"if": {"properties": {"kind": {"const": name}}}, "then": {"$ref": _REFERENCE.format(model=name)}}
            for name in names
        ],
        "definitions": generated["$defs"],
    }


def stack_schema() -> Schema:
    """Return the schema of a `Pulumi.<stack>.yaml`. Keys that are not mlyard's are left to Pulumi."""
    generated = StackSettings.model_json_schema(ref_template=_REFERENCE, schema_generator=_Untitled)
    keys = {f"mlyard:{key}": value for key, value in generated["properties"].items()}
    config = {"type": ["object", "null"], "properties": keys}
    return {
        "$schema": _DRAFT,
        "title": "mlyard stack file",
        "type": ["object", "null"],
        "properties": {"config": config},
        "definitions": generated["$defs"],
    }
