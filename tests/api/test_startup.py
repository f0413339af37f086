"""The controller on a cluster that is not ready for it yet."""

from support import api_server
from support.api_server import fetched
from support.live_cluster import LiveCluster
from support.yard import eventually


def test_without_kueue_it_is_not_ready_says_so_on_the_run_and_picks_kueue_up_when_it_comes():
    with api_server.running(with_kueue=False) as server, LiveCluster(server) as live:
        health, _ = server.start_controller()
        live.add_pool(1)
        live.submit("gpu", 1, 1)
        live.api.create({"kind": "Node", "metadata": {"name": "plain"}, "status": live.api.get("Node", "a")["status"]})
        assert live.start("cpu") == ["plain"]
        assert fetched(health) is None
        eventually(lambda: "does not accept its LocalQueue" in (live.runs("gpu")[0].status.problem or ""))
        server.install_kueue()
        server.start_kueue()
        eventually(lambda: live.nodes_of("gpu") and fetched(health) is not None)
        assert live.runs("gpu")[0].status.problem is None
