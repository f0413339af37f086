"""Passes for one key never overlap, and one key's failure holds back no other."""

import collections
import threading

from mlyard.controller.loops import Outcome
from mlyard.controller.work_queue import WorkQueue
from support.yard import eventually


def test_changes_during_a_pass_make_one_more_pass_after_it():
    began, may_end, passes = threading.Event(), threading.Event(), []

    def make_pass(key):
        passes.append(key)
        if key == "slow":
            began.set()
            may_end.wait(60)
        return Outcome()

    (queue := WorkQueue("test", make_pass)).start(2)
    queue.add("slow")
    began.wait(60)
    for key in ("slow", "slow", "other"):
        queue.add(key)
    eventually(lambda: "other" in passes)
    assert passes == ["slow", "other"]
    may_end.set()
    eventually(lambda: passes == ["slow", "other", "slow"])


def test_a_key_that_fails_is_tried_again_ever_later_while_another_keeps_its_timer():
    passes = collections.Counter()

    def make_pass(key):
        passes[key] += 1
        if key == "bad":
            raise KeyError(key)
        return Outcome(look_again=0.001 if passes["bad"] < 3 else 1000)

    (queue := WorkQueue("test", make_pass)).start(1)
    for key in ("bad", "good"):
        queue.add(key)
    eventually(lambda: passes["bad"] >= 3)
    assert passes["good"] > passes["bad"]
