"""Keep the mark, on a stack's namespace, that says whether the next update may leave out what has not changed.

An update replaces the mark with a claim before it starts Pulumi. Only once Pulumi has succeeded does the claim become
a mark again. So after an update that failed or was killed, and while one is going on, there is no valid mark.

The mark is a hash of all that is not one spec's own, and of the state's revision. So it also stops being valid
when anything else writes the state, such as plain `pulumi` or an older mlyard.
"""

import secrets
from http import HTTPStatus

from mlyard.api import resources
from mlyard.cluster.api import Api, ApiError
from mlyard.content import builds, package
from mlyard.infra.engine.state import State
from mlyard.render import addons
from mlyard.resolved import ResolvedStack, Stack

MARK = f"{resources.GROUP}/settled"
OVERTAKEN = "Another update of this stack began meanwhile."

# These reach the cluster and the state only through specs, which are compared one by one.
_SETTINGS_OF_SPECS = {"include", "overrides", "options", "pins", "host_paths", "prices", "ci"}


def of(stack: ResolvedStack, state: State) -> str:
    """Return the mark that an update of this stack leaves, if it ends with this state."""
    settings = stack.settings.model_dump(mode="json", exclude=_SETTINGS_OF_SPECS)
    return builds.digest_of([package.digest(), settings, addons.releases(stack), state.revision])[:32]


def new_claim() -> str:
    return f"claimed-{secrets.token_hex(8)}"


def read(api: Api, stack: Stack) -> str | None:
    return resources.annotations_of(api.get("Namespace", stack.namespace) or {"metadata": {}}).get(MARK)


def note_if(api: Api, stack: Stack, expected: str | None, annotations: dict[str, str | None]) -> bool:
    """Annotate the namespace, unless its mark is no longer the expected one. Say whether it was."""
    while namespace := api.get("Namespace", stack.namespace):
        noted = resources.annotations_of(namespace)
        if noted.get(MARK) != expected:
            return False
        if all(noted.get(key) == value for key, value in annotations.items()):
            return True
        metadata = {"annotations": annotations, "resourceVersion": namespace["metadata"]["resourceVersion"]}
        try:
            api.patch(namespace, {"metadata": metadata})
            return True
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
    return False
