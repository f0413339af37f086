import json

import pytest

from mlyard.problems import InvalidError
from mlyard.tuning import replay
from mlyard.tuning.goals import Constraint, Goal

GOAL = Goal("qps")


def read(*lines, goal=GOAL):
    return replay.table("\n".join(lines).encode(), "t.csv", ["batch"], goal)


def refusal(*lines):
    with pytest.raises(InvalidError) as caught:
        read(*lines)
    return str(caught.value)


@pytest.mark.parametrize(
    "habit",
    [
        lambda text: text,
        lambda text: "\ufeffResults\n" + text.replace("qps", "QPS").replace(",", ";").replace("\n", "\r\n"),
    ],
)
def test_replay_tries_each_row_once_and_reads_empty_metrics_as_a_failure(mlyard, tmp_path, habit):
    (tmp_path / "t.csv").write_text(habit("size,kind,qps,ms\n1,a,10,5\n2,a,30,50\n4,a,,\n\n2,b,20,9\n"), newline="")
    command = ["experiment", "replay", "t.csv", "--parameters=size,kind", "--maximize=qps", "--constraint=ms <= 10"]
    found = json.loads(mlyard(*command, "--learn-from=t.csv", "--format=json", cwd=tmp_path).stdout)
    assert found["best"] == {"parameters": {"size": 2, "kind": "b"}, "value": 20}
    assert [each["parameters"]["size"] for each in found["trials"] if not each["metrics"]] == [4]
    assert (len(found["trials"]), "failed" in mlyard(*command, cwd=tmp_path).stdout) == (4, True)


def test_replay_names_every_fault_of_a_table(mlyard, tmp_path):
    (tmp_path / "t.csv").write_text("size,qps\n1,fast\n,2\n")
    said = mlyard("experiment", "replay", "t.csv", "--parameters=size", "--maximize=qps", cwd=tmp_path, code=1).stderr
    assert ("t.csv:2: error: qps" in said, "t.csv:3: error: size" in said) == (True, True)
    said = mlyard("experiment", "replay", "t.csv", "--parameters=sise", "--maximize=qps", cwd=tmp_path, code=1).stderr
    assert "did you mean 'size'" in said


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["batch,qps", "4,300", "8,1,200"], "t.csv:3: error: has 3 cells, and the header has 2; write numbers without"),
        (["batch,qps,note", "8,1,200,"], "t.csv:2: error: has 4 cells, and the header has 3"),
        (["batch,qps,", "4,300,", "8,1,200"], "t.csv:3: error: has '200' after the last column"),
        (["batch,cpu,qps", "4,300"], "t.csv:2: error: has 2 cells, and the header has 3; give it a cell"),
        (["batch,qps,qps", "4,300,2"], "t.csv:1: error: qps: 2 columns have this name"),
        (["", "Results", "batch,QPS,qps", "4,300,2"], "t.csv:3: error: qps: 2 columns have this name"),
        (["batch,qps", "4,\0"], "t.csv:1: error: is not text"),
        (["batch,qps"], "t.csv:1: error: has no rows"),
        ([""], "t.csv:1: error: is empty"),
        (["batch,qps", *["1,2"] * 250_000], "t.csv:1: error: has more than 250,000 rows"),
        (["batch,qps", *(f"run-{n},2" for n in range(1001))], "t.csv:1: error: batch: has 1,001 different names"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(lines, said):
    assert refusal(*lines).startswith(said)


def test_the_limit_on_names_does_not_count_numbers():
    assert len(read("batch,qps", "auto,1", *(f"{n},2" for n in range(2000)))) == 2001


def test_empty_columns_at_the_right_and_quoted_commas_are_fine():
    assert read("batch,qps,note,,", '4,300,"a, b",,') == [({"batch": "4"}, {"qps": 300})]


def test_faults_of_the_header_the_rows_and_the_cells_come_in_one_pass():
    said = refusal("batch,qps,a,a", "1,2,3", "2,fast,3,4", "3,1,2,3,4")
    assert [line.split(":")[1] for line in said.splitlines()] == ["1", "2", "3", "4"]


def test_a_huge_file_is_refused_without_being_read_whole(tmp_path):
    with (tmp_path / "model.ckpt").open("wb") as sparse:
        sparse.truncate(2**40)
    with pytest.raises(InvalidError, match=r"model\.ckpt:1: error: is larger than 32 MiB"):
        replay.read(tmp_path / "model.ckpt", ["batch"], GOAL)


def test_rows_of_one_configuration_count_by_their_mean():
    found = read("batch,qps", "8,100", "16,900", "8,2300")
    assert found == [({"batch": "8"}, {"qps": 1200}), ({"batch": "16"}, {"qps": 900})]


@pytest.mark.parametrize("miss", ["8,,", "8,2000,11", "8,2000,"])
def test_a_configuration_that_failed_or_missed_a_constraint_once_cannot_win(miss):
    goal = Goal("qps", True, (Constraint("ms", 10),))
    found = read("batch,qps,ms", "8,2000,1", miss, "16,900,5", goal=goal)
    assert [each.point for each in goal.ranking(found)] == [{"batch": "16"}]
