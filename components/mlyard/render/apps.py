"""An App is a Deployment for each service or each instance or, if it ends, a Submission."""

import json

from mlyard import spec
from mlyard.render import endpoints, jobs, pods, servers, tasks
from mlyard.render.metadata import Owner, fingerprint, present
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

# JobSet names a Job <name>-<10 of runId>-<role>-0, in at most 63, and a name may have 32.
_LONGEST_ROLE = 17


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    app, owner = resolved.spec, Owner(stack, resolved)
    assert isinstance(app, spec.App)
    made = [owner.make("v1", "Secret", resources.token_name(app.name), type="Opaque")] if app.has_token else []
    if not app.has_instances:
        return made + [obj for role in app.roles for obj in servers.objects(stack, resolved, role.name, role)]
    instances = [(role, n, _instance(stack, resolved, role, n)) for role in app.roles for n in range(role.replicas)]
    gang = [_planned(stack, role, pod) for role, index, pod in instances if index == 0]
    # Under this Service, instances have their names from the moment that they have an address, and every port.
    hosts = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {resources.NAME: app.name}}
    labels, plan = {} if app.ends else {resources.GANG: "true"}, {resources.GANG: json.dumps(gang, sort_keys=True)}
    made.append(owner.make("v1", "Service", app.name, labels=labels, annotations=plan, spec=hosts))
    made += [
        obj for role in app.roles for obj in endpoints.objects(stack, resolved, role.name, servers.service_of(role))
    ]
    if app.ends:
        return [jobs.submission(stack, resolved, _job_set(app, instances), jobs.Shipped({}, {}), gang=gang), *made]
    for role, index, pod in instances:
        # Two pods cannot have one host name.
        body = {"replicas": 1, "strategy": {"type": "Recreate"}, "template": pod}
        made.append(servers.deployment(stack, resolved, role, f"{role.name}{index}", _selector(app, role, index), body))
    return made


def _selector(app: spec.Spec, role: Role, index: int) -> dict[str, str]:
    return {resources.NAME: app.name, resources.SERVICE: role.name, resources.INSTANCE: str(index)}


def _planned(stack: ResolvedStack, role: Role, pod: Object) -> Object:
    gpus, order = pods.gpus_of(stack, role), servers.service_of(role).start_order
    return pods.shape(role.name, role.essential, pod) | present(
        most=role.replicas, order=order, pool=gpus and gpus.pool
    )


def _instance(stack: ResolvedStack, resolved: ResolvedSpec, role: Role, index: int) -> Object:
    app, service, host = resolved.spec, servers.service_of(role), f"{role.name}{index}"
    assert isinstance(app, spec.App)
    variables = {"MLYARD_INSTANCE": host, "MLYARD_INDEX": str(index), "MLYARD_STACK": stack.name}
    env = [pods.variable(name, value) for name, value in variables.items()]
    pod: Object = {
        "hostname": host,
        "subdomain": app.name,
        "dnsConfig": {"searches": [f"{app.name}.{stack.namespace}.svc.{stack.settings.cluster.domain}"]},
        "schedulingGates": [{"name": resources.GATE}],
        "containers": [
            {"name": resources.MAIN_CONTAINER, "env": env} | ({} if service.ready else {"readinessProbe": None})
        ],
    }
    labels, of_a_run = _selector(app, role, index), Object()
    if app.ends:
        role, of_a_run = tasks.in_a_run(stack, resolved, role, {})
        source = {"name": resources.run_name(app.name, str(resolved.run_id)), "key": resources.EXECUTION}
        env.append({"name": resources.EXECUTION, "valueFrom": {"configMapKeyRef": source}})
        labels |= {resources.ELASTIC: "true"} if index >= role.essential else {}
        pod |= {} if _decides(app, role, index) else {"restartPolicy": "OnFailure"}
    else:
        env.append(pods.variable(resources.EXECUTION, resources.execution(fingerprint({"app": app.name}))))
    as_a_server = servers.as_a_server(stack, resolved, role, labels)
    return pods.template(stack, resolved, role, of_a_run, as_a_server, {"spec": pod})


def _decides(app: spec.App, role: Role, index: int) -> bool:
    return role.name in app.ends_with and index < role.essential


def _job_set(app: spec.App, instances: list[tuple[Role, int, Object]]) -> Object:
    """Each instance is a Job of its own, since an indexed one would choose its pods' host names."""
    roles, deciding = [], []
    for number, (role, index, pod) in enumerate(instances):
        name = host if len(host := f"{role.name}{index}") <= _LONGEST_ROLE else f"instance-{number}"
        roles.append(jobs.replicated(name, 1, pod, completionMode="NonIndexed"))
        deciding += [name] * _decides(app, role, index)
    changes = {"network": {"enableDNSHostnames": False}, "successPolicy": {"operator": "Any"}}
    template: Object = pods.patched(jobs.job_set(app.retries, deciding, roles), changes)
    return template
