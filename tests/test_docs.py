"""The docs parse, their links lead somewhere, and their examples run."""

import re

import docutils.core
import docutils.nodes
import numpy as np
import onnxruntime
import pytest
from envs import Random
from gymnasium import spaces
from helpers import TESTS, make_small_model

from sb3_composite import CompositeTD3
from sb3_composite.study.plan.groups import create_run_groups
from sb3_composite.study.plan.settings import read_settings

ROOT = TESTS.parent


def parse(path):
    settings = {"halt_level": 2, "syntax_highlight": "none"}
    return docutils.core.publish_doctree(path.read_text(), str(path), settings_overrides=settings)


def examples(page, language="python"):
    blocks = parse(ROOT / "docs" / page).findall(docutils.nodes.literal_block)
    return [block.astext() for block in blocks if language in block["classes"]]


@pytest.mark.parametrize("path", [*sorted(ROOT.glob("*.rst")), *sorted(ROOT.glob("docs/*.rst"))], ids=lambda p: p.name)
def test_pages_parse_and_their_links_resolve(path):
    for node in parse(path).findall(docutils.nodes.Element):
        target, _, anchor = (node.get("refuri") or node.get("uri") or path.name).partition("#")
        if not target.startswith("https://"):
            assert (path.parent / target).exists()
            assert not anchor or anchor in parse(path.parent / target).ids


@pytest.mark.parametrize(
    "page", ["composite_td3.rst", "td3_delta.rst", "mve_td3.rst", "guide.rst", "internals.rst", "presets.rst"]
)
def test_the_first_example_runs_twice(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        exec(re.sub(r"\b4e5\b", "104", examples(page)[0]), names := {})
        assert names["model"].num_timesteps == 104
        assert names["model"]._n_updates == max(104 - names["model"].learning_starts, 0)


@pytest.mark.parametrize("normalized", [False, True])
def test_the_onnx_recipe_equals_predict(normalized, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = Random(action_space=spaces.Box(np.float32([[-1, 2]]), np.float32([[5, 3]])))
    model = make_small_model(
        CompositeTD3, env, policy_kwargs={"net_arch": [200, 200], "normalize_observations": normalized}
    ).learn(25)
    model.save("model")
    exec(examples("guide.rst")[1], {})
    runtime = onnxruntime.InferenceSession("actor.onnx")
    for size in (1, 100):
        observations = np.random.default_rng(0).normal(size=(size, 3)).astype(np.float32)
        (actions,) = runtime.run(None, {"observation": observations})
        np.testing.assert_allclose(actions, model.predict(observations)[0], atol=1e-5, strict=True)


def test_the_example_study(tmp_path):
    (tmp_path / "study.yml").write_text(examples("studies.rst", "yaml")[0])
    groups = create_run_groups(read_settings(tmp_path / "study.yml", {"envs": ["Hopper-v4"]}), tmp_path)
    labels = ["td3", "composite_td3", "as_published-horizon=10", "as_published-horizon=50"]
    assert [group.runs[0].label for group in groups] == labels


def test_ci_calls_the_readmes_test_command():
    command = (ROOT / ".ci/run").read_text().splitlines()[-1]
    assert "pytest" in command and command in (ROOT / "README.rst").read_text()
