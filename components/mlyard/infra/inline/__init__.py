"""Run mlyard's program inline, as Pulumi's Automation API does, so that it loads while the engine starts."""
