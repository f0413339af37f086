import json

import pytest

from support.files import app, document, job, pool, volume

SERVICES = {
    "master": {"image": "a", "cpu": 1},
    "worker": {"image": "a", "cpu": 1, "replicas": 3, "essential": 1, "startOrder": 1},
}


def test_a_batch_app_queues_for_its_essential_gpus_and_others_can_follow_it(repo):
    services = SERVICES | {"worker": SERVICES["worker"] | {"gpus": 1}}
    repo.put(pool(), volume(), document("App", "group", services=services, endsWith="master"), job(after="group"))
    wanted = repo.rendered("Submission", "group")["spec"]
    assert (wanted["runId"], wanted["queue"]["asks"][0]["pods"]) == ("adffc90111", 1)
    assert wanted["template"]["successPolicy"] == {"operator": "Any", "targetReplicatedJobs": ["master0"]}
    policies = [
        each["template"]["spec"]["template"]["spec"]["restartPolicy"] for each in wanted["template"]["replicatedJobs"]
    ]
    assert policies == ["Never", "OnFailure", "OnFailure", "OnFailure"]
    repo.set_stack(overrides={"group": {"endsWith": None}})
    assert "there is no job named 'group'" in repo.errors()[0]


def test_scaling_restarts_no_instance(repo):
    repo.put(document("App", "group", services=SERVICES))
    repo.commit()
    repo.set_stack(overrides={"group": {"services": {"worker": {"replicas": 5, "essential": 2}}}})
    assert repo.effects() == {"group": "updates"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"endsWith": "mastre"}, "choose from master, worker"),
        ({"protect": True}, "add `endsWith`"),
        ({"services": {"a": {"image": "a", "essential": 2}}}, "has 1 replicas"),
        ({"services": {"a": {"image": "a", "memory": "2Gi", "maxMemory": "1Gi"}}}, "below the 2Gi"),
        ({"services": {"a": {"image": "a", "endpoints": {"http": {}}}}}, "no port named 'http'"),
    ],
)
def test_an_app_that_contradicts_itself_is_refused(repo, fields, said):
    repo.put(document("App", "group", **{"services": SERVICES} | fields))
    [error] = repo.errors()
    assert said in error


def test_only_a_port_that_the_stack_names_is_exposed(repo):
    repo.put(app(ports={"http": 80, "admin": 81}))
    with pytest.raises(ValueError, match="not enough values"):
        repo.rendered("Ingress", "web-server.http")
    repo.set_stack(expose={"web": {"host": "a.example.com", "tlsSecret": "tls"}})
    assert "write one of web/server/http, web/server/admin" in repo.errors()[0]
    repo.set_stack(expose={"web/server/http": {"host": "a.example.com", "tlsSecret": "tls"}})
    assert repo.rendered("Ingress", "web-server.http")["spec"]["tls"] == [
        {"hosts": ["a.example.com"], "secretName": "tls"}
    ]
    described = repo.rendered("Service", "web-server")["metadata"]["annotations"]["mlyard.dev/endpoints"]
    assert json.loads(described) == {"http": {"exposed": "https://a.example.com"}}
