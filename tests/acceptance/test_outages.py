"""A job and an experiment through a restart of the API server, and through the loss of their node."""

import os
import signal

from playwright.sync_api import expect

from support import browser, host
from support.files import app, experiment, pool, volume
from support.programs import QUICK_TO_STOP, SLOW_SERVER, run_folder, starts, waiting_job
from support.yard import eventually, temporary_yard

# Kubernetes would wait five minutes.
SOON_EVICTED = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 30,
}


def pid_of(yard, program, group=""):
    [pid] = [pid for pid, name in host.processes(yard.sandbox, group).items() if name == program]
    return pid


def test_a_job_resumes_and_an_experiment_ends_with_the_reason_for_its_lost_trial():
    with temporary_yard() as yard:
        yard.mlyard("init")
        patch = {"spec": QUICK_TO_STOP["spec"] | {"tolerations": [SOON_EVICTED]}}
        own = {"matchLabels": {"mlyard.dev/name": "train"}}
        apart = {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": own,
        }
        spread = {"spec": patch["spec"] | {"topologySpreadConstraints": [apart]}}
        server = {"command": ["python", "-c", SLOW_SERVER], "ports": {"http": 8500}, "env": {"WORKERS": 1}}
        yard.put(
            pool(per_node=6, nodes={"names": ["t4-1", "t4-2"]}),
            volume(),
            waiting_job(yard, "train", workers={"replicas": 4, "gpus": 1}, retries=0, podPatch=spread),
            app(**server, gpus=1, replicas=0, podPatch=patch),
            experiment(
                parameters={"env.WORKERS": [1, 2, 3, 4]},
                confirm=0,
                algorithm="grid",
                load={"http": {}, "duration": "40s"},
            ),
        )
        yard.mlyard("up")
        folder = run_folder(yard, "train")
        eventually(lambda: len(starts(folder)) == 4)

        with yard.opened("ui") as url, browser.page() as page:
            page.goto(url)
            # Held for a while, since the sandbox starts it again at once.
            os.kill(api_server := pid_of(yard, "kube-apiserver"), signal.SIGSTOP)
            expect(page.locator("#stale")).to_contain_text("out of reach", timeout=60_000)
            os.kill(api_server, signal.SIGKILL)
            expect(page.locator("#stale")).to_be_hidden(timeout=120_000)
        assert (yard.status("train")["state"], len(starts(folder))) == ("Running", 4)

        def servers():
            labels = "-lmlyard.dev/name=tune,jobset.sigs.k8s.io/replicatedjob-name=server"
            return {
                each["metadata"]["uid"]: each["spec"].get("nodeName")
                for each in yard.get("pods", labels, "--field-selector=status.phase=Running")
            }

        earlier = servers()
        [node] = eventually(lambda: [node for uid, node in servers().items() if uid not in earlier], 300)
        link = ["nsenter", "--net", f"--target={pid_of(yard, 'kubelet', f'node-{node}')}", "ip", "link", "set", "eth0"]
        yard.run(*link, "down")
        eventually(lambda: f"node {node} does not answer" in yard.status("train")["detail"], 180)
        eventually(lambda: len(starts(folder)) == 8, 400)
        (folder / "end").touch()
        yard.mlyard("wait", "train", "--timeout=120")
        yard.mlyard("wait", "tune", "--timeout=600")
        trials = yard.results("tune")["trials"]
        print([(each["state"], each["notes"]) for each in trials])
        assert all(each["notes"] for each in trials if each["state"] == "Failed")
        eventually(lambda: yard.get("pods,workloads", "-lmlyard.dev/name=tune") == [], 180)
