"""What an update did, read from the cluster alone."""

import collections

from support.yard import eventually


def snapshot(yard, names):
    """Return the pods, runs, claims and declared objects of these specs, once nothing is on its way in or out."""

    def settled():
        found = yard.get("pods,runs,pvc,deployments,submissions", f"-lmlyard.dev/name in ({','.join(names)})")
        going = {
            each["spec"]["runId"]
            for each in found
            if each["kind"] == "Run" and each.get("status", {}).get("phase") == "Running"
        }
        wanted = {each["spec"]["runId"] for each in found if each["kind"] == "Submission"}
        with_pods = {each["metadata"]["labels"].get("mlyard.dev/run-id") for each in found if each["kind"] == "Pod"}
        is_leaving = any("deletionTimestamp" in each["metadata"] for each in found)
        return going == wanted == with_pods - {None} and not is_leaving and [found]

    seen = collections.defaultdict(lambda: collections.defaultdict(set))
    for obj in eventually(settled)[0]:
        metadata, its = obj["metadata"], seen[obj["metadata"]["labels"]["mlyard.dev/name"]]
        its[obj["kind"]].add(metadata["uid"])
        if obj["kind"] not in ("Pod", "Run"):
            ours = sorted(
                item for item in metadata["annotations"].items() if item[0] in ("mlyard.dev/version", "mlyard.dev/team")
            )
            its["declared"].add(str((ours, metadata.get("generation"))))
    return seen


def effects(before, after):
    found = {name: _effect(before[name], after[name]) for name in before.keys() | after.keys()}
    return {name: effect for name, effect in found.items() if effect}


def _effect(old, new):
    if not old["declared"]:
        return "starts" if new["declared"] else None
    if old["PersistentVolumeClaim"] - new["PersistentVolumeClaim"]:
        return "deletes-data"
    if old["Pod"] and not new["Pod"]:
        return "stops"
    if new["Run"] - old["Run"]:
        return "reruns"
    if old["Pod"] and not old["Pod"] & new["Pod"]:
        return "restarts"
    return "updates" if old["declared"] != new["declared"] else None


def check_predictions(yard, editor, rounds):
    """Make random edits, and hold both `diff` and `preview` to what `up` then does."""
    names = list(editor.makers)
    yard.mlyard("up")
    for _ in range(rounds):
        yard.commit()
        before, expected = snapshot(yard, names), editor.edit_some(share=0.9)
        predicted, previewed = yard.effects(), yard.preview()
        yard.mlyard("up")
        assert effects(before, snapshot(yard, names)) == predicted == previewed == expected
