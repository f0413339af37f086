import pytest

from mlyard.render import addons
from support.files import pool


@pytest.fixture
def repo(repo):
    repo.set_stack(cluster={"context": "c"}, registry={"url": "a.io"})
    return repo


def operated(model="T4", driver=None, name="p", **fields):
    return pool(name, gpu={"model": model, "perNode": 1, "driverVersion": driver}, plugin="operator", **fields)


def values(repo):
    return addons.releases(repo.resolve())[-1].values


def test_the_chart_leaves_the_mig_strategy_to_each_pool(repo):
    repo.put(operated("A100", sharing={"mig": {"1g.5gb": 3, "4g.20gb": 1}}))
    assert values(repo)["mig"] == {"strategy": ""}


def test_a_stacks_own_values_are_merged_over_mlyards_with_their_types(repo):
    repo.put(operated(driver="580.65.06"))
    own = {"driver": {"enabled": False}, "toolkit": {"env": [{"name": "RETRIES", "value": "3"}]}}
    repo.set_stack(gpuOperator=own | {"daemonsets": {"tolerations": [{"key": "spot"}]}})
    merged = values(repo)
    assert merged["driver"] == {"enabled": False, "version": "580.65.06", "upgradePolicy": {"autoUpgrade": False}}
    assert merged["toolkit"] == own["toolkit"]
    assert [each["key"] for each in merged["daemonsets"]["tolerations"]] == ["nvidia.com/gpu", "spot"]


def test_diff_names_an_edit_of_the_values_for_the_pools_that_it_reaches(repo):
    repo.put(operated(), pool("other"))
    repo.commit()
    repo.set_stack(gpuOperator={"toolkit": {"enabled": False}})
    [change] = repo.diff().changes
    assert (change.name, change.causes) == ("p", ["mlyard:gpuOperator.toolkit.enabled (none) → false"])


@pytest.mark.parametrize(
    ("pools", "driver", "expected"),
    [
        ([operated("V100")], {}, "default driver no longer drives a V100"),
        ([operated("V100", "580.65.06")], {}, None),
        ([operated("T4")], {}, None),
        ([operated("V100")], {"enabled": False}, None),
        ([operated("V100", "580.65.06")], {"version": "595.91.07"}, "of stack local installs 595.91.07"),
        ([operated("V100", "580.65.06")], {"version": "580.65.06"}, None),
        ([operated(driver="580"), operated(driver="570.26", name="q")], {"enabled": False}, None),
    ],
)
def test_the_driver_that_the_operator_would_install_is_checked(repo, pools, driver, expected):
    repo.put(*pools)
    repo.set_stack(gpuOperator={"driver": driver})
    found = [(each.severity, each.field, expected in each.message) for each in repo.problems()]
    assert found == ([("warning", "gpu.driverVersion", True)] if expected else [])
