"""Deploy a stack with Pulumi.

This file imports nothing, so that commands can start the engine without loading Pulumi's SDK.
"""
