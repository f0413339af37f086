"""Turn a repository into resolved stacks: checked specs with their programs, image hashes and run IDs."""

from mlyard.problems import InvalidError, Problem
from mlyard.repo.repository import Repository, stack_from_models
from mlyard.resolved import ResolvedSpec, ResolvedStack, Stack

__all__ = ["InvalidError", "Problem", "Repository", "ResolvedSpec", "ResolvedStack", "Stack", "stack_from_models"]
