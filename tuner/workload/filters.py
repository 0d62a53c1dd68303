"""Changes a request as llama-swap's `filters` would before the server sees it."""

from collections.abc import Mapping
from typing import Any

from tuner.core.command import Route
from tuner.workload.chats import Json


def apply_filters(body: Json, route: Route) -> Json:
    """A request that asks for none of the model's names is taken to ask for the first."""
    filters = route.filters
    by_name = filters.get("setParamsByID", {})
    asked = body["model"] if body.get("model") in route.names else next(iter(route.names), "")
    for path in filters.get("stripParams", "").split(","):
        body = _with(body, path.strip().split("."), None)
    for values in (filters.get("setParams", {}), by_name.get(asked, {})):
        for path, value in sorted(values.items()):
            body = _with(body, path.split("."), value)
    return body


def _with(body: Mapping[str, Any], path: list[str], value: Any) -> Json:
    """A copy with `value` at the end of a dotted path. None removes what is there."""
    key, *deeper = path
    if key == "model" or (deeper and value is None and not isinstance(body.get(key), dict)):
        return dict(body)
    if deeper:
        value = _with(body[key] if isinstance(body.get(key), dict) else {}, deeper, value)
    rest = {name: each for name, each in body.items() if name != key}
    return rest if value is None else rest | {key: value}
