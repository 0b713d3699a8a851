"""Reads the ``config.yml`` and ``args.yml`` that the RL Zoo saves with a run, without executing their Python tags."""

from pathlib import Path
from typing import Any

import yaml

from sb3_composite.errors import InputError
from sb3_composite.study.yaml_input import BoundedLoader, read_yaml


class _PythonTagLoader(BoundedLoader):
    """Constructs a tagged Python object as plain data that can be compared."""

    def construct_python_object(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {tag: self.construct_mapping(node, deep=True)}
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return dict(items[0]) if tag == "object/apply:collections.OrderedDict" else items
        return f"{tag}{node.value}"


_PythonTagLoader.add_multi_constructor("tag:yaml.org,2002:python/", _PythonTagLoader.construct_python_object)


def read_zoo_config(path: Path) -> dict[str, Any]:
    content = read_yaml(path, _PythonTagLoader)
    if not isinstance(content, dict):
        raise InputError(f"{path} is empty or damaged. Restore it, or move the run out of the log directory.")
    return content
