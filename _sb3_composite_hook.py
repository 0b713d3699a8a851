"""Imported at Python's start-up. It needs only ``sys`` and ``os``, and does nothing until the RL Zoo is imported.

Set ``SB3_COMPOSITE_NO_HOOK=1`` to switch it off.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

WATCHED = ("rl_zoo3", "rl_zoo3.train", "rl_zoo3.enjoy", "rl_zoo3.record_video", "rl_zoo3.benchmark")


class ZooWatcher:
    """An import finder that leaves the finding to the others, and tells ``sb3_composite.zoo`` what they found."""

    failed = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in WATCHED or self.failed:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        if name != "rl_zoo3":  # `python -m` finds a script but runs it without its loader.
            self.tell("before_script", name)
        execute = spec.loader.exec_module

        def execute_and_tell(module: "ModuleType") -> None:
            execute(module)
            self.tell("after_import", module)

        spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec

    def tell(self, event: str, subject: object) -> None:
        if self.failed:
            return
        try:
            from sb3_composite import zoo

            getattr(zoo, event)(subject)
        except Exception as error:  # No fault of ours may stop the zoo's own algorithms.
            self.failed = True
            print(f"sb3_composite could not add its algorithms to the RL Zoo: {error}", file=sys.stderr)


def watch() -> None:
    if not any(isinstance(finder, ZooWatcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, ZooWatcher())


def install() -> None:
    if os.environ.get("SB3_COMPOSITE_NO_HOOK", "0") in ("", "0"):
        watch()
