"""An experiment is an inert Submission too. It holds a plan, of which the controller takes a copy when it starts."""

import base64
import json

from mlyard import spec
from mlyard.render import jobs, pods, servers
from mlyard.render.metadata import Owner, present
from mlyard.repo import ResolvedSpec, ResolvedStack, experiments
from mlyard.spec import images, parameters, resources, values
from mlyard.spec.experiments import LATENCIES, Range
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

_FILES = "/mlyard/files"
_NAMES = ("load.py", "settings.json", "body")


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    experiment, found = resolved.spec, experiments.server_of(stack, resolved)
    assert isinstance(experiment, spec.ServingExperiment)
    assert found
    (home, role), owner = found, Owner(stack, resolved)
    service = role.container
    assert isinstance(service, spec.Service)
    baseline = {path: parameters.present_value(path, service) for path in experiment.parameters}
    baseline |= {parameters.BATCH: str(experiment.load.batch)} if parameters.BATCH in baseline else {}
    plan = present(
        target=experiment.target
        and {"app": home.spec.name, "service": role.name, "fingerprint": experiments.fingerprint(home, role)},
        objective={"metric": experiment.objective, "maximize": not experiment.minimize},
        constraints=[
            {"metric": name, "bound": str(each[0]), "upper": each[1]} for name, each in experiment.bounds.items()
        ],
        parameters=[_parameter(path, each, service) for path, each in experiment.parameters.items()],
        baseline=baseline if experiment.baseline else None,
        servers=[_server(stack, resolved, home, *each) for each in experiments.placements(experiment, role)],
        client=_client(stack, resolved, experiment),
        port=service.ports[experiment.load.port or next(iter(service.ports))],
        batch=experiment.load.batch,
        prices={key: str(getattr(stack.settings.prices, key)) for key in ("currency", "cpu", "memory")},
        trialTimeout=values.seconds(experiment.trial_timeout),
        learnFrom=list(experiment.learn_from),
        **experiment.model_dump(include={"trials", "parallel", "algorithm", "confirm"}),
    )
    files = {name: base64.b64encode(content).decode() for name, content in _files(resolved, experiment).items()}
    body = jobs.of_all_work(stack, resolved) | {"experiment": plan, "files": files}
    annotations = jobs.annotations_of(resolved)
    return [owner.make(resources.API_VERSION, "Submission", experiment.name, annotations=annotations, spec=body)]


def _parameter(path: str, written: tuple[str, ...] | Range, service: spec.Service) -> Object:
    variable = written.variable if isinstance(written, Range) else None
    variable = (
        variable or path.partition(".")[2].lstrip("-").replace("-", "_").replace(".", "_").upper() or path.upper()
    )
    index, prefix = (path.startswith("args.") and parameters.argument(path, service)) or (None, None)
    variable = f"ARG_{variable}" if variable.isdecimal() else variable
    return present(path=path, values=parameters.values_of(path, written), variable=variable, index=index, prefix=prefix)


def _pod(stack: ResolvedStack, resolved: ResolvedSpec, home: ResolvedSpec, role: Role, more: Object) -> Object:
    """It has the experiment's labels and not the app's, so that the app's Service sends it no users."""
    labels = Owner(stack, resolved).labels | {
        resources.RUN_ID: str(resolved.run_id),
        "sidecar.istio.io/inject": "false",
    }
    pod = {
        # The first crash is the trial's result.
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [servers.main_container(home, role)],
    }
    additions = {"metadata": {"labels": labels, "annotations": pods.NOT_TO_BE_MOVED}, "spec": pod}
    return pods.template(stack, home, role, additions, more)


def _server(
    stack: ResolvedStack, resolved: ResolvedSpec, home: ResolvedSpec, chosen: dict[str, str], role: Role
) -> Object:
    experiment, gpus = resolved.spec, pods.gpus_of(stack, role)
    assert isinstance(experiment, spec.ServingExperiment)
    asks = [{"resource": gpus.resource, "each": gpus.each, "pods": 1}] if gpus else []
    queue = gpus and present(pool=gpus.pool, asks=asks, priority=experiment.priority, team=experiment.team)
    price = gpus.each * _price_of_a_gpu(stack, stack.pools[gpus.pool], role.resources.mig) if gpus else 0
    return present(when=chosen, queue=queue, gpuPrice=str(price), template=_pod(stack, resolved, home, role, {}))


def _price_of_a_gpu(stack: ResolvedStack, pool: spec.NodePool, profile: str | None) -> float:
    """A MIG slice costs its sevenths of the card, and a time slice its share."""
    price, profile = stack.settings.prices.of_pool(pool), profile or next(iter(pool.sharing.mig), "7")
    return (1.0 if price is None else price) * int(profile[0]) / 7 / (pool.sharing.time_slicing or 1)


def _client(stack: ResolvedStack, resolved: ResolvedSpec, experiment: spec.ServingExperiment) -> Object:
    measured = {
        "labelSelector": {"matchLabels": {resources.TASK_ROLE: "server"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    apart = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": measured}]}
    more: Object = {"affinity": {"podAntiAffinity": apart}}
    if experiment.load.client:
        return _pod(stack, resolved, resolved, experiment.roles[-1], {"spec": more})
    # It has no CPU limit, since a throttled client would measure itself.
    service = spec.Service(image=images.PYTHON, command=("python3", *(f"{_FILES}/{each}" for each in _NAMES)))
    main: Object = {"name": resources.MAIN_CONTAINER, "volumeMounts": [{"name": "files", "mountPath": _FILES}]}
    main |= {"resources": {"requests": {"cpu": "250m", "memory": "128Mi"}}, "securityContext": pods.RESTRICTED}
    source = {"name": resources.run_name(experiment.name, str(resolved.run_id))}
    more |= {"containers": [main], "volumes": [{"name": "files", "configMap": source}]}
    return _pod(stack, resolved, resolved, Role(("load", "http"), service, service, 1), {"spec": more})


def _files(resolved: ResolvedSpec, experiment: spec.ServingExperiment) -> dict[str, bytes]:
    load = experiment.load
    if (http := load.http) is None:
        return {}
    body = experiments.body_of(resolved, http)
    bounds = {name: each[0] for name, each in experiment.bounds.items() if each[1] and name in (*LATENCIES, "errors")}
    times = {"duration": load.duration, "warmUp": load.warm_up, "timeout": load.timeout}
    settings = http.model_dump(include={"path", "headers", "repeat"}) | {k: values.seconds(v) for k, v in times.items()}
    settings |= {"method": http.method or ("POST" if body else "GET"), "rate": load.rate, "bounds": bounds}
    program = jobs.runtime_file("load.py")
    return dict(zip(_NAMES, (program, json.dumps(settings, sort_keys=True).encode(), body), strict=True))
