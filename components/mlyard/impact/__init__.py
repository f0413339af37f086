"""Two states of a stack to a report of what the change costs.

Effects are read from Kubernetes objects, and causes from any model's fields, so no kind of spec is named here.
"""
