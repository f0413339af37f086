"""Run the Pulumi program of an mlyard repository. The repository's `__main__.py` calls `run`."""

import pulumi

from mlyard import startup
from mlyard.errors import MlyardError

__all__ = ["run"]


def run() -> None:
    startup.collect_garbage_rarely()
    from mlyard.api import resources
    from mlyard.cluster.api import Api
    from mlyard.infra import components, engine
    from mlyard.infra.guards import commits
    from mlyard.repo import Repository

    try:
        engine.check_shell(pulumi.get_stack())
        stack = Repository.current().resolve(pulumi.get_stack())
        # This says what to do if the shell is not set up for the sandbox, where connecting would only fail.
        engine.as_deployed(stack)
        api = Api(stack.context)
        if not pulumi.runtime.is_dry_run():
            commits.check(api, stack)
    except MlyardError as error:
        raise pulumi.RunError(str(error)) from None
    site = components.Site(stack, api=api)
    commit = None if pulumi.runtime.is_dry_run() else commits.describe(stack)
    if commit:
        # Before the components, so that it is there when the controller records a new run's commit.
        site.basics.apply(lambda _: commits.note(api, stack, {resources.APPLYING: commit[resources.COMMIT]}))
    components.deploy(site)
    if commit:
        everything = pulumi.Output.all(site.applied, *(each.applied for each in site.components.values()))
        everything.apply(lambda _: commits.note(api, stack, commit))
    pulumi.export("namespace", site.namespace)
    pulumi.export("registry", site.registry.address)
