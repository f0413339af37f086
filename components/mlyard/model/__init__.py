"""Define the frozen models that kinds are made of, and stack settings. Nothing here does I/O."""

from mlyard.model.base import Model, added_field, refers_to
from mlyard.model.containers import Build, Container, Env, Environment, Expanded, Mount, Resources
from mlyard.model.effects import Effect, Outcome
from mlyard.model.pools import Gpu, Placement, Pool
from mlyard.model.runs import Group, Repeatable, Run, Work
from mlyard.model.services import Endpoint, Service
from mlyard.model.settings import StackSettings
from mlyard.model.specs import FieldNames, Role, Spec, Storage

__all__ = ["Build", "Container", "Effect", "Endpoint", "Env", "Environment", "Expanded", "FieldNames", "Gpu"]
__all__ += ["Group", "Model", "Mount", "Outcome", "Placement", "Pool", "Repeatable", "Resources", "Role"]
__all__ += ["Run", "Service", "Spec", "StackSettings", "Storage", "Work", "added_field", "refers_to"]
