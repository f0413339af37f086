"""Only one replica acts at a time."""

import pytest

from mlyard.cluster.leases import Lease
from mlyard.controller.applying import NotLeaderError
from mlyard.controller.loops import Loops
from support import objects
from support.objects import NAMESPACE, A


@pytest.fixture
def replicas(cluster):
    cluster.seconds = 100.0
    first, second = (Lease(cluster.link, name, lambda: cluster.seconds) for name in ("first", "second"))
    first.step()
    return first, second


def test_the_standby_waits_while_the_lease_is_renewed_and_takes_over_well_after_the_leader_has_stopped(
    cluster, replicas
):
    first, second = replicas
    for _ in range(10):
        cluster.seconds += first.step()
        second.step()
        assert (first.is_held(), second.is_held()) == (True, False)
    died = cluster.seconds
    while not second.is_held():
        wait = second.step()
        assert not (first.is_held() and second.is_held())
        cluster.seconds += 0 if second.is_held() else wait
    assert cluster.seconds - died == 12
    first.step()
    assert not first.is_held()


def test_a_leader_that_is_asked_to_stop_hands_over_at_once(replicas):
    first, second = replicas
    first.release()
    second.step()
    assert (first.is_held(), second.is_held()) == (False, True)


def test_a_leader_outlasts_one_failed_renewal_but_not_an_outage(cluster, replicas):
    first, _ = replicas
    cluster.refuse(lambda *_: True)
    cluster.seconds += 3
    cluster.seconds += first.step()
    assert (first.is_held(), first.terms) == (True, 1)
    cluster.seconds += 4
    assert not first.is_held()
    cluster.link.before = lambda *_: None
    first.step()
    assert (first.is_held(), first.terms) == (True, 2)


def test_a_renewal_that_lands_too_late_begins_a_new_term(cluster, replicas):
    def slowly(*_):
        cluster.seconds += 2

    first, _ = replicas
    cluster.seconds += 7
    cluster.link.before = slowly
    first.step()
    assert (first.is_held(), first.terms) == (True, 2)


def test_a_pass_writes_nothing_once_the_lease_has_run_out(cluster):
    cluster.put(objects.submission(A))
    cluster.process.cache.load(cluster.link, "Submission")
    with pytest.raises(NotLeaderError):
        Loops(cluster.link, cluster.process.cache, cluster.process, lambda: False).job((NAMESPACE, "job"))
    assert cluster.link.writes == []
