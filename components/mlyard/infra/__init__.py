"""One Pulumi component for each kind, the guards that run before them, and running the engine.

This file imports nothing, so that commands can start the engine without loading Pulumi's SDK.
"""
