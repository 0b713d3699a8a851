"""Parses YAML from users, with limits that apply before aliases are expanded."""

from pathlib import Path
from typing import Any

import yaml

from sb3_composite.errors import InputError

MAX_BYTES = 200_000
MAX_VALUES = 100_000
MAX_DEPTH = 50


class BoundedLoader(yaml.SafeLoader):
    """Refuses alias cycles, oversized alias expansions, and a repeated key, which PyYAML lets replace the first."""

    def construct_document(self, node: yaml.Node) -> Any:
        stack, value_count = [(node, 0)], 0
        while stack:
            current, depth = stack.pop()
            children = [] if isinstance(current, yaml.ScalarNode) else current.value
            if isinstance(current, yaml.MappingNode):
                _check_unique_keys(current)
                children = [child for pair in children for child in pair]
            value_count += len(children)
            if value_count > MAX_VALUES or depth > MAX_DEPTH:
                raise yaml.YAMLError(
                    f"with its aliases expanded, it exceeds {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting."
                )
            stack += [(child, depth + 1) for child in children]
        return super().construct_document(node)


def _check_unique_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)


def parse_yaml(source_name: str, content: str | bytes, loader: type[BoundedLoader] = BoundedLoader) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(f"{source_name} exceeds the limit of {MAX_BYTES:,} bytes.")
    try:
        return yaml.load(content, loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{source_name} is not valid YAML: {error}") from error


def read_yaml(path: Path, loader: type[BoundedLoader] = BoundedLoader) -> Any:
    with path.open("rb") as file:
        return parse_yaml(str(path), file.read(MAX_BYTES + 1), loader)


def check_mapping(name: str, value: Any) -> dict[str, Any]:
    """Return a copy of a YAML mapping. An empty YAML value counts as an empty mapping."""
    if not isinstance(value, dict | None):
        raise InputError(f"{name} must hold 'key: value' lines, not {value!r:.80}.")
    return dict(value or {})
