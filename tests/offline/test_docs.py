import re
import runpy
import shlex
import shutil

import pytest
import typer.main
import yaml

from mlyard import spec
from mlyard.cli import examples
from mlyard.cli.app import app
from mlyard.repo import repository
from mlyard.repo.reading import spec_files
from mlyard.spec import schema
from support import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "components/README.md"]
PAGES += [*sorted(CHECKOUT.glob("docs/*.md")), *sorted(CHECKOUT.glob("apps/*/README.md"))]
PAGES += sorted(CHECKOUT.glob("examples/*/README.md"))
MANUAL = "\n".join(page.read_text() for page in PAGES if page.name != "reference.md")


@pytest.mark.parametrize("block", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=len)
def test_every_spec_and_stack_file_in_the_docs_is_valid(block, repo):
    if "config" in (content := yaml.safe_load(block)):
        spec.StackSettings.model_validate({key.removeprefix("mlyard:"): v for key, v in content["config"].items()})
    else:
        for file in ("apps/train/docker/Dockerfile", "models/ranker/src/train.py", "models/ranker/requirements.txt"):
            repo.write(file, "")
        assert repository.standalone_problems(spec_files.read_files([repo.write("apps/train/app.yaml", block)])) == []


SCRIPTS = "\n".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
WHOLE_COMMANDS = re.findall(r"^mlyard ([a-z][^#\n]*)", SCRIPTS, re.MULTILINE)
WHOLE_COMMANDS += [f"{name} {each}" for name, its in examples.EXAMPLES.items() for each in its]
COMMANDS = re.findall(r"`mlyard ([a-z][^`]*)`", MANUAL)


@pytest.mark.parametrize("line", sorted(set(COMMANDS)))
def test_every_command_in_the_docs_exists_with_its_options(line):
    command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0])
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    options = {name for parameter in command.params for name in parameter.opts}
    assert {word for word in words if word.startswith("--")} <= options


@pytest.mark.parametrize("line", sorted(set(WHOLE_COMMANDS)))
def test_every_command_in_a_script_or_in_the_help_parses(line):
    command, words = typer.main.get_command(app), shlex.split(re.split(r" > | \|\| ", line)[0])
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("mlyard", words).args == []


def test_the_reference_is_current():
    assert (CHECKOUT / "docs/reference.md").read_text() == runpy.run_path(CHECKOUT / "docs/reference.py")["page"](), (
        "run `make docs`"
    )


@pytest.mark.parametrize(
    "block", re.findall(r"```python\n(from mlyard import generator.*?)```", MANUAL, re.DOTALL), ids=len
)
def test_every_generator_in_the_docs_is_valid(block, repo):
    repo.write("apps/train/app.py", block)
    assert repo.resolve().specs


def test_every_field_and_command_is_documented():
    """A field needs a meaning in the reference, or else a mention in the manual."""
    stack = schema.stack_schema()
    models = [*schema.spec_schema()["definitions"].values(), *stack["definitions"].values()]
    fields = [field for model in [*models, stack["properties"]["config"]] for field in model["properties"].items()]
    names = {name for name, field in fields if "description" not in field}
    names |= typer.main.get_command(app).commands.keys()
    assert {name for name in names if not re.search(rf"\b{name}\b", MANUAL)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_to_sections_lead_to_a_heading(page):
    def sections(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    links = re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", page.read_text())
    assert [(to, part) for to, part in links if part not in sections(page.parent / (to or page.name))] == []


def test_the_readmes_comment_is_what_diff_prints(repo, mlyard):
    for folder in ("apps", "gpu", "stacks"):
        shutil.copytree(CHECKOUT / folder, repo.root / folder, dirs_exist_ok=True)
    repo.commit()
    mlyard("set", "mnist", "workers.replicas=4", cwd=repo.root)
    mlyard("set", "embedder/server", "memory=1Gi", cwd=repo.root)
    shown = "\n".join(re.findall(r"^> ?(.*)", PAGES[0].read_text(), re.MULTILINE))
    assert len(shown) > 100
    # The README leaves out the line with run IDs, which change with every edit of the example.
    assert shown in re.sub(r".*keepRun.*\n", "", mlyard("diff", "--format=markdown", cwd=repo.root).stdout)
