"""Documents in other tools' formats as spec documents, whose problems still point at the lines that were written."""

from typing import Any

from mlyard import spec
from mlyard.formats import morphling, reading, tfjob
from mlyard.repo import documents
from mlyard.repo.documents import Document
from mlyard.repo.problems import Position, Problem

_CONVERTERS = {tfjob.KIND: tfjob.convert, morphling.KIND: morphling.convert}


def as_written(model: spec.Spec) -> dict[str, Any]:
    """Return a spec as plain data, with only the fields that were given, and those that say what it is first."""
    data = model.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return {"apiVersion": model.api_version, "kind": model.kind, "name": model.name} | data


def is_foreign(document: Document) -> bool:
    return isinstance(document.data, dict) and str(document.data.get("kind")) in _CONVERTERS


def converted(document: Document, problems: list[Problem]) -> Document | None:
    """Return the spec, or None if the document is too broken to make one."""
    result = _CONVERTERS[document.data["kind"]](document.data)
    problems += [document.problem(*note) for note in result.notes]

    def placed(value: Any, path: reading.Path, position: Position) -> Any:
        if not isinstance(value, dict):
            return value
        mapping = documents.Mapping()
        for key, item in value.items():
            origin = result.origins.get((*path, key))
            line = position._replace(line=document.problem(origin, "").line) if origin else position
            mapping.put(key, placed(item, (*path, key), line), line)
        return mapping

    if any(note.severity == "error" for note in result.notes):
        return None
    return Document(placed(result.data, (), document.start), document.start)
