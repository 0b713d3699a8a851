"""Each way of installing, into a new virtual environment that borrows this one's libraries."""

import os
import shutil
import sysconfig
import venv

import pytest
from helpers import TESTS, run_command, run_python
from test_zoo import QUICK, TINY

SOURCES = [
    "sb3_composite",
    "hyperparams",
    "_sb3_composite_hook.py",
    "setup.py",
    "setup.cfg",
    "pyproject.toml",
    "README.rst",
]


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_install_train_replay_uninstall(way, tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    source.mkdir()
    elsewhere.mkdir()
    for name in SOURCES:
        (shutil.copytree if (TESTS.parent / name).is_dir() else shutil.copy)(TESTS.parent / name, source / name)
    venv.create(tmp_path / "venv")
    (site_packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    # A folder named in a .pth file is searched for modules, but its own .pth files, our hook's among them, do not run.
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def inside(*arguments, **kwargs):
        return run_command(tmp_path / "venv/bin/python", *arguments, cwd=elsewhere, env=env, **kwargs)

    if way == "wheel":
        run_python("-m", "build", "--no-isolation", cwd=source)  # By way of an sdist.
        target = list(source.glob("dist/*.whl"))
    elif way == "git":
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m source"):
            run_command("git", *command.split(), cwd=source)
        target = [f"git+{source.as_uri()}"]
    else:
        target = ["-e", source]
    inside("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", *target)
    if way != "editable":
        shutil.rmtree(source)

    output = inside("-m", "rl_zoo3.train", "--algo", "composite_td3", "--env", "Hopper-v5", *QUICK, *TINY)
    assert f"Loading hyperparameters from: {tmp_path}" in output
    replay = ["--algo", "composite_td3", "--env", "Hopper-v5", "-f", "logs", "--no-render", "-n", 1000]
    assert "Episode Reward" in inside("-m", "rl_zoo3.enjoy", *replay)

    if way == "editable":
        source.rename(tmp_path / "moved")
        assert inside("-c", "pass") == ""
    inside("-m", "pip", "uninstall", "-y", "sb3_composite")
    assert inside("-c", "import sys; print([name for name in sys.modules if 'composite' in name])") == "[]\n"
