"""Adds the algorithms to the unchanged RL Zoo. No module of this package imports the zoo when it is itself imported,
because the start-up hook comes here in the middle of the zoo's import."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from sb3_composite import MVETD3, CompositeTD3, TD3Delta
from sb3_composite.zoo import scripts

ALGORITHMS = {"composite_td3": CompositeTD3, "td3_delta": TD3Delta, "mve_td3": MVETD3}


def get_zoo_attribute(module: str, path: str) -> Any:
    """Something of the zoo's that we rely on."""
    try:
        part = import_module(f"rl_zoo3.{module}")
        for name in path.split("."):
            part = getattr(part, name)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"this rl_zoo3 has no usable rl_zoo3.{module}.{path} ({error}). The zoo's own algorithms are not "
            "affected. Upgrade sb3_composite, or install the zoo that it was tested with: pip install rl-zoo3==2.9.2"
        ) from error
    return part


def register() -> None:
    """Make ``composite_td3``, ``td3_delta`` and ``mve_td3`` known to the zoo. The start-up hook calls this; call it
    yourself, before the zoo's ``train()`` or ``enjoy()``, where the hook is off or ``.pth`` files are skipped."""
    import _sb3_composite_hook
    from sb3_composite.zoo import manager, spaces

    # Look everything up before changing anything, so that a zoo we do not fit stays as it is.
    algorithms = get_zoo_attribute("utils", "ALGOS")
    samplers = get_zoo_attribute("hyperparams_opt", "HYPERPARAMS_SAMPLER")
    converters = get_zoo_attribute("hyperparams_opt", "HYPERPARAMS_CONVERTER")
    originals = {name: get_zoo_attribute("exp_manager", f"ExperimentManager.{name}") for name in manager.EXTENSIONS}
    get_model_path = get_zoo_attribute("utils", "get_model_path")
    if ALGORITHMS.keys() <= algorithms.keys():
        return
    manager.extend(get_zoo_attribute("exp_manager", "ExperimentManager"), originals)
    for name, algorithm in ALGORITHMS.items():
        algorithms[name] = algorithm
        samplers[name], converters[name] = spaces.make_sampler(name), spaces.make_entry
    for name in ("rl_zoo3.utils", "rl_zoo3.enjoy"):
        if name in sys.modules:
            vars(sys.modules[name])["get_model_path"] = scripts.use_best_statistics(get_model_path)
    for name in ("rl_zoo3.train", "rl_zoo3.enjoy"):
        if name in sys.modules:
            after_import(sys.modules[name])
    _sb3_composite_hook.watch()


def before_script(name: str) -> None:
    """The hook has seen Python look for one of the zoo's scripts."""
    if name == "rl_zoo3.benchmark":
        scripts.patch_enjoy_subprocess_call()
    elif sys.argv[:1] == ["-m"] and name in sys.orig_argv:
        scripts.add_default_task(ALGORITHMS)


def after_import(module: ModuleType) -> None:
    """The hook has seen the zoo, or one of its scripts, imported."""
    if module.__name__ == "rl_zoo3":
        register()
    elif module.__name__ in ("rl_zoo3.train", "rl_zoo3.enjoy"):
        scripts.give_default_task(module, ALGORITHMS)
