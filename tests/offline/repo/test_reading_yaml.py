import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlyard import documents

APP = """\
apiVersion: mlyard/v1
kind: App
name: web
version: 1.10
description: Größe
services:
  server:
    image: nginx:1
    env: {ON: yes, CODE: 007, TIME: 12:30, RATE: 1e-3, DAY: 2026-01-02, BIG: 1_000, FLAG: True}
    args: [0x10, no, 3.0]
"""


def test_unquoted_values_are_the_text_that_was_written(repo):
    repo.write("apps/web.yaml", APP)
    app = repo.resolve().specs["web"].spec
    assert app.version == "1.10"
    assert app.services["server"].args == ("0x10", "no", "3.0")
    assert list(app.services["server"].env) == ["ON", "CODE", "TIME", "RATE", "DAY", "BIG", "FLAG"]
    assert list(app.services["server"].env.values()) == ["yes", "007", "12:30", "1e-3", "2026-01-02", "1_000", "True"]


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "bom": ("web.yaml", codecs.BOM_UTF8 + APP.encode()),
        "crlf": ("web.yaml", APP.replace("\n", "\r\n").encode()),
        "cr": ("web.yaml", APP.replace("\n", "\r").encode()),
        "utf-16": ("web.yaml", APP.encode("utf-16")),
        "utf-16 big-endian": ("web.yaml", codecs.BOM_UTF16_BE + APP.encode("utf-16-be")),
        "utf-16 without a mark": ("web.yaml", APP.encode("utf-16-le")),
        "utf-16 in a folder": ("web/server.yaml", APP.encode("utf-16")),
        "yml": ("web/app.yml", APP.encode()),
        "upper-case suffix": ("WEB.YAML", APP.encode()),
        "empty documents": ("web.yaml", f"---\n# nothing\n---\n{APP}---\n...\n".encode()),
        "joined files": ("web.yaml", f"\ufeff# one\n---\n\ufeff{APP}".encode()),
        "no last newline": ("web.yaml", APP.rstrip().encode()),
        "key with no value": ("web.yaml", f"{APP}    volumes:\n    # /data: old\n".encode()),
    }.values(),
)
def test_an_ordinary_habit_reads_like_a_clean_file(repo, name, content):
    clean = repo.write("apps/clean.yaml", APP)
    expected = repo.resolve().specs["web"].spec
    clean.unlink()
    repo.write(f"apps/{name}", content)
    assert repo.resolve().specs["web"].spec == expected


def test_anchors_and_merge_keys_work_and_a_merged_key_may_be_set_again(repo):
    repo.write("apps/web.yaml", APP.replace("  server:", "  server: &base") + "  other: {<<: *base, image: nginx:2}\n")
    services = repo.resolve().specs["web"].spec.services
    assert (services["other"].image, services["other"].env) == ("nginx:2", services["server"].env)


def test_a_programs_own_yaml_is_not_read_as_a_spec(repo):
    repo.write("apps/train/params.yaml", "rate: [0.1\n")
    repo.write("apps/.hidden/app.yaml", "junk")
    assert repo.problems() == []


def test_a_spec_that_forgot_its_api_version_is_not_passed_over(repo):
    repo.write("apps/team/disk.yaml", "kind: Volume\nname: disk\nsize: 1Gi\n")
    assert repo.errors() == ["apps/team/disk.yaml:1: error: apiVersion: is required; add `apiVersion: mlyard/v1`"]


def laughs(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, levels))


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        pytest.param("#" * 2**20 + "\n", 1, "larger than 1 MiB", id="big"),
        pytest.param("[" * 65 + "]" * 65, 1, "nested past 64", id="deep"),
        pytest.param("[" * 500_000, 1, "nested past 64", id="very deep"),
        pytest.param(
            "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)),
            64,
            "nested",
            id="deep aliases",
        ),
        pytest.param(laughs(40), 7, "too many values", id="laughs"),
        pytest.param(f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", 2, "too many values", id="long aliases"),
        ("a: &a [*a]", 1, "no finished &a"),
        ("a: 1\n\tb: 2", 2, "tab"),
        ("a: 1\nb:\xa02\nc: 3", 2, "non-breaking space"),
        ("```yaml\na: 1\n```", 1, "code fence"),
        ("a: [1\nb: 2", 2, "not valid YAML"),
        ("a: 1\nb: {{ x }}", 2, "quote"),
        ("a: 1\nb: \x07", 2, "control character"),
        (b"a: 1\nb: gr\xf6\xdfe", 2, "save it as UTF-8"),
        ("<<: 1", 1, "merges mappings only"),
    ],
)
def test_an_unreadable_file_is_one_problem_with_its_line(content, line, message):
    problems = []
    assert documents.parse(content if isinstance(content, bytes) else content.encode(), "f", problems) is None
    assert [(each.line, message in each.message) for each in problems] == [(line, True)]


@pytest.mark.parametrize("content", ["#" * (2**20 - 1) + "\n", "[" * 64 + "]" * 64, laughs(4)], ids=len)
def test_a_file_just_within_the_limits_is_read(content):
    assert documents.parse(content.encode(), "f", []) is not None


PIECES = [*"[]{}:,-?&*!|>#'\"\n \t%", "a", "<<", "---", "  ", "!!set ", "\ufeff", "\x85", "\r"]


@given(
    st.binary(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=25).map(lambda parts: "".join(parts).encode())
)
def test_any_bytes_give_documents_or_a_problem(raw):
    problems = []
    assert documents.parse(raw, "f", problems) is not None or problems
