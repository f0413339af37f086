"""Write the schemas of mlyard's custom resources from their models in `mlyard.api`. `make docs` runs this.

They are kept in a file because building them would take a tenth of each `up` that has nothing to change.
"""

import json

from mlyard.api import Object
from mlyard.api.base import Resource
from mlyard.render import definitions

# The API server would write a default into every stored object, and has no use for a title.
_LEFT_OUT = ("default", "title")


def as_json() -> str:
    return json.dumps({model.__name__: _schema(model) for model in definitions.COLUMNS}, indent=1) + "\n"


def _schema(model: type[Resource]) -> Object:
    whole = model.model_json_schema()
    properties = {part: _structural(whole["properties"][part], whole["$defs"]) for part in ("spec", "status")}
    return {"type": "object", "required": ["spec"], "properties": properties}


def _structural(schema: Object, named: Object) -> Object:
    """Rewrite a JSON Schema as Kubernetes wants it: with no references, and one type for each field."""
    if "$ref" in schema:
        return _structural(named[schema["$ref"].rpartition("/")[2]], named)
    if "anyOf" in schema:
        [given] = [each for each in schema["anyOf"] if each != {"type": "null"}]
        return _structural(given, named)
    result = {key: value for key, value in schema.items() if key not in _LEFT_OUT}
    if result.get("additionalProperties") is True:
        del result["additionalProperties"]
        result["x-kubernetes-preserve-unknown-fields"] = True
    for key in ("items", "additionalProperties"):
        if key in result:
            result[key] = _structural(result[key], named)
    if "properties" in result:
        result["properties"] = {name: _structural(each, named) for name, each in result["properties"].items()}
    return result


if __name__ == "__main__":
    definitions.SCHEMAS.write_text(as_json())
