import pytest

from mlyard import render
from mlyard.cluster.api import UnreachableError
from support.dashboard import fetched
from support.fake_api import FakeApi
from support.files import app

PATHS = ["/", "/apps", "/experiments", "/updates", "/catalog"]


@pytest.mark.parametrize("path", PATHS)
def test_an_empty_page_says_what_to_type(repo, path):
    [(code, text)] = fetched(repo, FakeApi, path)
    assert (code, "<code>mlyard " in text) == (200, True)


def test_a_cluster_out_of_reach_is_said_so_until_it_is_back_and_the_catalog_needs_none(repo):
    answers = iter([UnreachableError("it is <down>"), FakeApi()])

    def connect():
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    catalog, down, back, missing = fetched(repo, connect, "/catalog", "/", "/", "/apps/none")
    assert [each[0] for each in (catalog, down, back, missing)] == [200, 503, 200, 404]
    assert "it is &lt;down&gt;" in down[1]


def test_a_logo_that_links_out_of_the_repository_is_not_served(repo, tmp_path):
    repo.put(app())
    (tmp_path / "private").write_text("key")
    (repo.root / "apps/web/logo.png").symlink_to(tmp_path / "private")
    assert fetched(repo, FakeApi, "/catalog/web/logo")[0][0] == 404


def test_api_calls_do_not_grow_with_the_apps(repo):
    def calls(count):
        repo.put(*(app(f"web-{number}", ports={"http": 80}) for number in range(count)))
        api = FakeApi(*(obj for obj in render.objects(repo.resolve()) if obj["kind"] in ("Deployment", "Service")))
        assert {code for code, _ in fetched(repo, lambda: api, *PATHS, "/apps/web-0")} == {200}
        return api.calls

    assert calls(2) == calls(40)
