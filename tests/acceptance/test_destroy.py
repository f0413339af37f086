"""Taking down a whole platform, with its pools and queue, while work is going on."""

from support.files import app, experiment, pool, volume
from support.programs import SLOW_SERVER, run_folder, starts, waiting_job
from support.yard import eventually, temporary_yard


def test_destroy_stops_everything_and_keeps_data_and_results_until_told_otherwise():
    with temporary_yard() as yard:
        yard.mlyard("init")
        server = app(command=["python", "-c", SLOW_SERVER], ports={"http": 8500}, replicas=0, gpus=1)
        quick = experiment(load={"http": {}, "rate": 5, "duration": "2s"}, trials=1, confirm=0)
        jobs = [waiting_job(yard, name, workers={"gpus": 2}, after="tune") for name in ("one", "two")]
        yard.put(pool(), volume(), server, quick, *jobs)
        yard.mlyard("up")
        yard.mlyard("wait", "tune")
        folders, found = [run_folder(yard, name) for name in ("one", "two")], yard.results("tune")
        eventually(lambda: any(map(starts, folders)))

        yard.mlyard("destroy")
        eventually(lambda: yard.get("pods", "--all-namespaces") == [])
        assert "mlyard.dev/pool" not in yard.get("node", "t4-1")["metadata"]["labels"]
        assert yard.results("tune") == found

        before = sum(len(starts(each)) for each in folders)
        yard.mlyard("up")
        eventually(lambda: sum(len(starts(each)) for each in folders) == before + 1)
        assert yard.results("tune") == found
        yard.mlyard("destroy", "--delete-data")
        assert yard.get("namespaces", "-lmlyard.dev/stack") == []
        eventually(lambda: not any(each.exists() for each in folders))
