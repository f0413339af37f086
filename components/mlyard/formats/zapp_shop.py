"""Convert an entry of a Zoe shop's manifest, with its parameters filled in."""

import copy
from collections.abc import Mapping
from typing import Any

from mlyard.formats import reading, zapp, zapp_schema
from mlyard.formats.reading import Converted
from mlyard.formats.zapp_schema import Offer, Parameter


def name_of(offer: Offer) -> str:
    return reading.slug(offer.name, "zapp")


def why_refused(parameter: Parameter, value: object) -> str | None:
    if not isinstance(value, str):
        return "must be a single value"
    if parameter.type != "int":
        return None
    low, high = (default if each is None else each for each, default in ((parameter.min, -1e18), (parameter.max, 1e18)))
    if value.removeprefix("-").isdecimal() and low <= float(value) <= high:
        return None
    return f"must be a whole number from {low:.0f} to {high:.0f}"


def convert(offer: Offer, description: dict[str, Any], given: Mapping[str, str]) -> Converted:
    """Convert a shop's app. A parameter that has no value leaves the ZApp's own in place."""
    description, is_batch = copy.deepcopy(zapp_schema.typed(description)), False
    services = description.get("services")
    for service in [each for each in services if isinstance(each, dict)] if isinstance(services, list) else ():
        if offer.labels and isinstance(labels := service.get("labels", []), list):
            service["labels"] = labels + [each for each in offer.labels if each not in labels]
        for parameter in offer.parameters:
            value, is_named = given.get(parameter.name, parameter.default), service.get("name") == parameter.name
            if value is None:
                continue
            if parameter.kind == "environment" and isinstance(pairs := service.get("environment"), list):
                for pair in [each for each in pairs if isinstance(each, list) and each[:1] == [parameter.name]]:
                    pair[1:] = [value]
            elif parameter.kind == "command" and is_named:
                service["command"], is_batch = value or None, is_batch or bool(value and service.get("monitor"))
            elif parameter.kind == "service_count" and is_named:
                service["total_count"] = service["essential_count"] = int(value) if value.isdecimal() else value
    made = zapp.convert(description, name_of(offer), is_batch=is_batch)
    return made._replace(data=made.data | {"description": offer.name})
