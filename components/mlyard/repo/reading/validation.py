"""Validate a document against a model, and reword pydantic's errors to give the place and the fix."""

import re
from typing import TypeVar

import pydantic
from pydantic_core import ErrorDetails

from mlyard.documents import Document
from mlyard.model import Model
from mlyard.model.base import References
from mlyard.model.containers import TAGS
from mlyard.problems import Problem, closest, suggestion

M = TypeVar("M", bound=Model)

# pydantic puts these steps in the path of an error, though no file has them.
_NOT_WRITTEN = (*TAGS, "[key]")
_A_MAPPING = "must be a mapping, written `key: value` or `{key: value}`"
_A_WHOLE_NUMBER = "must be a whole number"
_TRUE_OR_FALSE = "must be true or false"
_WORDING = {
    "missing": "is required; add it",
    "dict_type": _A_MAPPING,
    "model_type": _A_MAPPING,
    "tuple_type": "must be a list, written `[a, b]`",
    "string_type": "must be a single value, not a list or a mapping; quote it if it is text",
    "int_type": _A_WHOLE_NUMBER,
    "int_parsing": _A_WHOLE_NUMBER,
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "bool_type": _TRUE_OR_FALSE,
    "bool_parsing": _TRUE_OR_FALSE,
    "too_short": "is empty; add at least one entry",
}


def validate(model: type[M], document: Document, references: References, problems: list[Problem]) -> M | None:
    """Return the model, or None after adding every problem with it."""
    try:
        return model.model_validate(document.data, context=references, by_name=False)
    except pydantic.ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    unknown = [error for error in errors if error["type"] == "extra_forbidden"]
    misspelled = {(*error["loc"][:-1], closest(str(error["loc"][-1]), error["input"].known)) for error in unknown}
    for error in errors:
        if not (error["type"] == "missing" and error["loc"] in misspelled):
            path = [step for step in error["loc"] if step not in _NOT_WRITTEN]
            problems.append(document.problem(path, _message(error)))
    return None


def _message(error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            return f"unknown key; {suggestion(str(error['loc'][-1]), error['input'].known)}"
        case "value_error":
            return str(error["ctx"]["error"])
        case "literal_error":
            allowed = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            return f"{error['input']!r} is not allowed; {suggestion(str(error['input']), allowed)}"
        case _ if error["input"] is None:
            return "has no value; give it one or remove it"
        case other:
            return _WORDING.get(other) or error["msg"].replace("Input should", "must")
