"""The notebook example, in real Chromium."""

import json

from mlyard.api import resources
from support import browser
from support.yard import temporary_yard

CELL = "import tensorflow as tf; f'sum {int(tf.reduce_sum(tf.range(101)))}'"


def test_the_notebook_needs_its_token_runs_tensorflow_and_keeps_its_file_through_a_redeploy():
    with temporary_yard() as yard:
        yard.mlyard("init", "--examples")
        yard.set_stack(include=["notebook"])
        said = yard.mlyard("up").text
        with yard.opened("open", "notebook") as url, browser.page() as page:
            address, _, token = url.partition("/lab?token=")
            assert page.request.get(f"{address}/api/contents").status == 403
            page.goto(f"{address}/lab")
            assert "/login" in page.url
            page.goto(url)
            page.locator(".jp-LauncherCard[data-category=Notebook]").first.click()
            page.get_by_text("| Idle").wait_for()
            page.locator(".jp-Notebook .cm-content").first.fill(CELL)
            page.keyboard.press("Shift+Enter")
            page.locator(".jp-OutputArea-output", has_text="sum 5050").wait_for()
            with page.expect_response(lambda each: each.request.method == "PUT" and "ipynb" in each.url):
                page.keyboard.press("Control+s")
                # The first save asks for a name.
                page.locator(".jp-Dialog .jp-mod-accept").click()
        assert token not in said + yard.mlyard("status", "notebook").text + yard.mlyard("logs", "notebook").text
        assert "data_location" in yard.ask("notebook/tensorboard", "/data/environment")

        [old] = yard.get("pods", "-lmlyard.dev/service=lab")
        yard.set_stack(options={"notebook": {"memory": "3Gi"}})
        yard.mlyard("up")
        # The old pod may still be stopping, and `open` passes over it then.
        [new] = [pod for pod in yard.get("pods", "-lmlyard.dev/service=lab") if not resources.is_leaving(pod)]
        assert new["metadata"]["uid"] != old["metadata"]["uid"]
        with yard.opened("open", "notebook") as url, browser.page() as page:
            assert url.endswith(token)
            saved = page.request.get(url.replace("/lab?", "/api/contents/Untitled.ipynb?")).json()
        assert "sum 5050" in json.dumps(saved)
