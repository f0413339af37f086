import json
import re

import jsonschema
import pytest
import yaml

from mlyard.spec import schema
from support import CHECKOUT
from support.files import app

EXAMPLES = [file for top in ("apps", "gpu", "stacks") for file in sorted((CHECKOUT / top).rglob("*.yaml"))]


@pytest.mark.parametrize(("name", "current"), [("spec", schema.spec_schema), ("stack", schema.stack_schema)])
def test_the_committed_schemas_are_current(name, current):
    jsonschema.Draft7Validator.check_schema(current())
    assert json.loads((CHECKOUT / f"schemas/{name}.json").read_text()) == current(), "run `mlyard schema --write`"


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: str(file.relative_to(CHECKOUT)))
def test_each_example_names_a_schema_that_accepts_it(file):
    named = re.search(r"^# yaml-language-server: \$schema=(\S+)", file.read_text(), re.MULTILINE)[1]
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads((file.parent / named).read_text()))


def test_editors_flag_a_misspelled_key():
    with pytest.raises(jsonschema.ValidationError, match="replica"):
        jsonschema.validate(app(replica=2), schema.spec_schema())
