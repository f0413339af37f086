"""Render an App as a Deployment for each service or instance, or as a Submission if it ends."""

import json

from mlyard.api import Object, resources
from mlyard.kinds.app.spec import App
from mlyard.model import Role, Service
from mlyard.pods import endpoints, job_sets, servers, tasks, templates, variables
from mlyard.pods.metadata import Owner, compact, fingerprint
from mlyard.resolved import ResolvedSpec, ResolvedStack

# JobSet names a Job <name>-<10 of runId>-<role>-0, in at most 63, and a name may have 32.
_LONGEST_ROLE = 17


def objects(stack: ResolvedStack, resolved: ResolvedSpec[App]) -> list[Object]:
    app, owner = resolved.spec, Owner(stack, resolved)
    made = [owner.make("v1", "Secret", resources.token_name(app.name), type="Opaque")] if app.has_token else []
    if not app.has_instances:
        return made + [obj for role in app.roles for obj in servers.objects(stack, resolved, role.name, role)]
    instances = [(role, n, _instance(stack, resolved, role, n)) for role in app.roles for n in range(role.replicas)]
    gang = [_planned(stack, role, pod) for role, index, pod in instances if index == 0]
    # Under this Service, instances have their names from the moment that they have an address, and every port.
    hosts = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {resources.NAME: app.name}}
    labels, plan = {} if app.ends else {resources.GANG: "true"}, {resources.GANG: json.dumps(gang, sort_keys=True)}
    made.append(owner.make("v1", "Service", app.name, labels=labels, annotations=plan, spec=hosts))
    made += [obj for role in app.roles for obj in endpoints.objects(stack, resolved, role.name, role.container)]
    if app.ends:
        job_set, no_files = _job_set(app, instances), job_sets.Shipped({}, {})
        return [job_sets.submission(stack, resolved, job_set, no_files, gang=gang), *made]
    for role, index, pod in instances:
        # Two pods cannot have one host name.
        body = {"replicas": 1, "strategy": {"type": "Recreate"}, "template": pod}
        made.append(servers.deployment(stack, resolved, role, f"{role.name}{index}", _selector(app, role, index), body))
    return made


def pod_templates(stack: ResolvedStack, resolved: ResolvedSpec[App]) -> list[tuple[Role, Object]]:
    if resolved.spec.has_instances:
        return [(role, _instance(stack, resolved, role, 0)) for role in resolved.spec.roles]
    return [(role, servers.pod(stack, resolved, role, {})) for role in resolved.spec.roles]


def variable_names(resolved: ResolvedSpec[App], role: Role[Service]) -> set[str]:
    names = variables.of_any_pod(role) | {each.token for each in role.container.endpoints.values() if each.token}
    if resolved.spec.has_instances:
        names |= {"MLYARD_INSTANCE", "MLYARD_INDEX", "MLYARD_STACK", resources.EXECUTION}
    if resolved.spec.ends:
        names |= variables.of_a_run(resolved.spec)
    return names


def _selector(app: App, role: Role[Service], index: int) -> dict[str, str]:
    return {resources.NAME: app.name, resources.SERVICE: role.name, resources.INSTANCE: str(index)}


def _planned(stack: ResolvedStack, role: Role[Service], pod: Object) -> Object:
    gpus, order = templates.gpus_of(stack, role), role.container.start_order
    limits = compact(most=role.replicas, order=order, pool=gpus and gpus.pool)
    return templates.shape(role.name, role.essential, pod) | limits


def _instance(stack: ResolvedStack, resolved: ResolvedSpec[App], role: Role[Service], index: int) -> Object:
    app, service, host = resolved.spec, role.container, f"{role.name}{index}"
    plain = {"MLYARD_INSTANCE": host, "MLYARD_INDEX": str(index), "MLYARD_STACK": stack.name}
    env = [templates.variable(name, value) for name, value in plain.items()]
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
        source = {"name": resolved.run_name, "key": resources.EXECUTION}
        env.append({"name": resources.EXECUTION, "valueFrom": {"configMapKeyRef": source}})
        labels |= {resources.ELASTIC: "true"} if index >= role.essential else {}
        pod |= {} if _decides(app, role, index) else {"restartPolicy": "OnFailure"}
    else:
        env.append(templates.variable(resources.EXECUTION, resources.execution(fingerprint({"app": app.name}))))
    of_a_server = servers.additions(stack, resolved, role, labels)
    return templates.of_role(stack, resolved, role, of_a_run, of_a_server, {"spec": pod})


def _decides(app: App, role: Role[Service], index: int) -> bool:
    return role.name in app.ends_with and index < role.essential


def _job_set(app: App, instances: list[tuple[Role[Service], int, Object]]) -> Object:
    """Give each instance a Job of its own, since an indexed Job would choose its pods' host names."""
    roles, deciding = [], []
    for number, (role, index, pod) in enumerate(instances):
        name = host if len(host := f"{role.name}{index}") <= _LONGEST_ROLE else f"instance-{number}"
        roles.append(job_sets.replicated(name, 1, pod, completionMode="NonIndexed"))
        if _decides(app, role, index):
            deciding.append(name)
    changes = {"network": {"enableDNSHostnames": False}, "successPolicy": {"operator": "Any"}}
    template: Object = templates.patched(job_sets.job_set(app.retries, deciding, roles), changes)
    return template
