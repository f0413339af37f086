"""The dashboard in real Chromium, and the controller's metrics. The pages of experiments are tested with those."""

import json
import re

from playwright.sync_api import expect

from support import CHECKOUT, browser
from support.files import document
from support.programs import file_server
from support.yard import eventually

MARKUP = "<img src=x onerror=document.title='run'>"
SHOUT = f'echo "{MARKUP} $TOKEN"; until [ -e /data/shout ]; do sleep 0.2; done; echo later; exit 3'


def test_pages_show_the_stack_as_text_and_follow_it_without_a_reload(yard):
    yard.kubectl("create", "secret", "generic", "theirs", "--from-literal=value=hunter2-hunter2")
    yard.set_stack(secrets={"token": {"existing": "theirs"}})
    fields = {"env": {"TOKEN": {"secret": "token"}}, "volumes": {"/data": "data"}, "workers": {"gpus": 1}, "retries": 0}
    yard.put(document("Job", "shout", image="python:3.11-slim-bookworm", command=["sh", "-c", SHOUT], **fields))
    yard.put(file_server() | {"description": MARKUP})
    yard.write("apps/web/README.md", f"# Web\n\n{MARKUP} ![far](https://example.com/a.png) [x](javascript:alert(1))")
    yard.mlyard("up")
    with yard.opened("ui") as url, browser.page(viewport={"width": 380, "height": 800}) as page:
        asked, complaints = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(url)
        expect(page.locator(".gpu.held")).to_have_text("shout", timeout=60_000)
        assert "Simulated GPUs" in page.content()

        page.goto(f"{url}/apps/shout")
        expect(page.locator(".log")).to_contain_text(f"{MARKUP} [secret]", timeout=60_000)
        page.get_by_role("link", name="worker-0").focus()
        (yard.volume_folder("data") / "shout").touch()
        expect(page.locator("pre.alert")).to_contain_text("later", timeout=60_000)
        assert (page.evaluate("document.activeElement.textContent"), "hunter2" in page.content()) == ("worker-0", False)

        for path in ("/", "/apps", "/apps/web", "/experiments", "/catalog", "/catalog/web"):
            assert page.goto(url + path).status == 200
            assert page.evaluate("document.documentElement.scrollWidth") <= 380, path
        assert (MARKUP in page.inner_text("article"), page.locator("article img, [href^=javascript]").count()) == (
            True,
            0,
        )
        assert ([each for each in asked if not each.startswith(url)], complaints) == ([], [])

        page.goto(url)
        assert "exits with code 3" in page.inner_text("section.alert")
        assert page.request.get(url, headers={"Host": "example.com"}).status == 403
        assert page.request.post(url).status == 405
        assert "Directory listing" in page.request.get(f"{url}/open/web/server/http").text()


def test_the_controller_serves_every_metric_that_the_docs_and_the_alerts_name(yard):
    yard.put(document("Job", "brief", image="python:3.11-slim-bookworm", command=["true"]))
    yard.mlyard("up")
    yard.mlyard("wait", "brief")
    replicas = yard.get("pods", "-n", "mlyard-system", "-lmlyard.dev/name=mlyard-controller")
    paths = [f"/api/v1/namespaces/mlyard-system/pods/{pod['metadata']['name']}:9090/proxy/metrics" for pod in replicas]
    standby, text = sorted((yard.kubectl("get", "--raw", path).stdout for path in paths), key=len)
    assert ("mlyard_leader 0.0" in standby, "mlyard_run_phase" in standby, "mlyard_leader 1.0" in text) == (
        True,
        False,
        True,
    )
    assert 'mlyard_run_phase{name="brief",phase="Succeeded",stack="local"} 1.0' in text
    assert 'mlyard_pool_gpus{pool="t4",resource="nvidia.com/gpu",simulated="true",state="healthy"} 2.0' in text
    named = set(
        re.findall(
            r"mlyard_(?!source_)[a-z_]+",
            "".join((CHECKOUT / "docs" / name).read_text() for name in ("dashboard.md", "alerts.yaml")),
        )
    )
    assert {name for name in named if f"# TYPE {name} " not in text} == set()


def test_our_own_pods_are_restricted_but_for_the_device_plugin_and_no_role_has_a_wildcard(yard):
    yard.mlyard("up")
    eventually(lambda: len(yard.get("pods")) == 1)
    level = "pod-security.kubernetes.io/enforce=restricted"
    said = yard.kubectl("label", "namespace", "mlyard-local", "mlyard-system", level, "--overwrite", "--dry-run=server")
    assert [name[:14] for name in re.findall(r"^Warning: (?!existing)(\S+)", said.stderr, re.MULTILINE)] == [
        "mlyard-pool-t4"
    ]
    roles = [
        each
        for each in yard.get("clusterroles,roles", "--all-namespaces")
        if re.match("mlyard|kueue|jobset", each["metadata"]["name"])
    ]
    assert len(roles) > 5
    assert [each["metadata"]["name"] for each in roles if '"*"' in json.dumps(each.get("rules"))] == []
