"""How a study's settings are read, validated and reconciled with its stored plan."""

import json
import time
from pathlib import Path

import pytest
from study_helpers import TESTS, run_cli

from sb3_composite import presets
from sb3_composite.errors import InputError
from sb3_composite.study.plan.groups import create_run_groups, describe_plan
from sb3_composite.study.plan.settings import read_settings
from sb3_composite.study.plan.update import update_plan
from sb3_composite.study.run.manager import RunManager, build_template_model
from sb3_composite.study.storage import RunRecord, iterate_planned_runs, locate_run, read_plan, write_json

OUT = Path("out")
ALGOS = "[composite_td3, td3_delta, mve_td3, td3]"
STUDY = f"""
algos: {ALGOS}
envs: [Hopper-v4]
seeds: 1
n_timesteps: 1.5e3
eval_freq: 3e2
conf_file: paper
hyperparams:
  buffer_size: 100
  batch_size: 32
  policy_kwargs: dict(net_arch=[16, 16])
"""
BASE = "envs: [Pendulum-v1]\nseeds: 1\nn_timesteps: 40\n"
ON_DEFAULTS = BASE + "algos: [td3_delta]\nhyperparams: {learning_starts: 20, noise_type: normal}"


@pytest.fixture(autouse=True)
def work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_groups(text, **flags):
    Path("study.yml").write_text(text)
    settings = read_settings(Path("study.yml"), flags, read_plan(OUT))
    return settings, create_run_groups(settings, OUT, read_plan(OUT))


def create_plan(text, **flags):
    return describe_plan(*create_groups(text, **flags))


def get_entries(plan, env="Pendulum-v1"):
    return {label: arm["hyperparams"][env] for label, arm in plan["arms"].items()}


def store_with_results(plan):
    update_plan(OUT, plan)
    for key in iterate_planned_runs(plan):
        RunRecord("partial", steps=10).write(locate_run(OUT, plan, key))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("eval_freq", "evalfreq", "nearest valid name is 'eval_freq'"),
        ("td3_delta", "td3delta", "nearest valid name is 'td3_delta'"),
        ("Hopper-v4", "hopper-v4", "nearest valid name is 'Hopper-v4'"),
        ("batch_size", "batchsize", "nearest valid name is 'batch_size'"),
        ("net_arch", "netarch", "nearest valid name is 'net_arch'"),
        ("batch_size: 32", "batch_size: 0", "composite_td3 on Hopper-v4: batch_size must be"),
        ("Hopper-v4", "CartPole-v1", "Box of floats"),
        ("seeds: 1", "seeds: 1\nbaseline: td4", "nearest valid name is 'td3'"),
        ("seeds: 1", "seeds: 1\nseeds: 2", "'seeds' appears twice"),
        ("seeds: 1", "seeds: [1, 1]", "lists 1 twice"),
        ("seeds: 1", "seeds: 1e9", "from 1 to 10000"),
        ("seeds: 1", "seeds: [1", "not valid YAML"),
        ("seeds: 1", "preset: tund", "nearest valid name is 'tuned'"),
        ("seeds: 1", "score: success_rate", "needs is_success"),
        ("n_timesteps: 1.5e3", "", "n_timesteps is missing"),
        ("mve_td3, td3]", "sac]", "paper has no settings for sac"),
        (ALGOS, "{../up: {algo: td3}}", "names a directory"),
        (ALGOS, "{td3: {n_timesteps: 5}}", "the study's budget"),
        (ALGOS, "{td3: {gamma: '0,99'}}", "td3 on Hopper-v4: gamma must be"),
        (ALGOS, "{td3: {gamma: 99}}", "gamma must be .* from 0 to 1"),
        (ALGOS, "{td3: {optimize_memory_usage: flase}}", "must be true or false"),
        (ALGOS, "{td3: {train_freq: '1,5'}}", "train_freq must be a number"),
        (ALGOS, "{td3: {tensorboard_log: logs}}", "Use --tensorboard-log"),
        (ALGOS, "{td3: {preset: tuned}}", "Pass --preset"),
        (ALGOS, "{td3: {policy_kwargs: 'dict(net_arch=[4]'}}", "policy_kwargs of td3: SyntaxError"),
        (ALGOS, "{td3_delta: {normalize_observations: true}}", "belongs in policy_kwargs"),
        (ALGOS, "{plain_td3: {gammas: [0, 0.9]}}", "takes no gammas"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(old, new, message):
    with pytest.raises(InputError, match=message):
        create_plan(STUDY.replace(old, new))
    assert not OUT.exists()


SWEEP = {"algo": "td3", "sweep": dict.fromkeys("abcd", tuple(range(10)))}
OVERSIZED = {
    "aliases expanded": "algos: [td3]\nhyperparams:\n  a0: &a0 [x]\n"
    + "".join(f"  a{index + 1}: &a{index + 1} [{', '.join([f'*a{index}'] * 9)}]\n" for index in range(10)),
    "levels of nesting": "algos: &cycle [*cycle]",
    "number of runs": f"algos:\n  a: &arm {json.dumps(SWEEP)}\n" + "".join(f"  a{i}: *arm\n" for i in range(999)),
    "200,000 bytes": "# " + "x" * 10**6,
    "1,000,000 layers": "algos: {composite_td3: {policy_kwargs: 'dict(net_arch=[4] * 10**6)'}}",
    "weights in one network": "algos: {td3: {policy_kwargs: 'dict(net_arch=dict(pi=[4], qf=[10**5] * 2))'}}",
    "batch_size must be": "algos: {composite_td3: {preset: {batch_size: 1e10}}}",
    "n_envs must be": "algos: {td3: {n_envs: 1e6}}",
}


@pytest.mark.parametrize("message", OVERSIZED)
def test_oversized_input_is_refused_quickly(message):
    start = time.process_time()
    with pytest.raises(InputError, match=message):
        create_plan(BASE + OVERSIZED[message])
    assert time.process_time() - start < 2


def test_flags_win_over_arms_and_change_only_what_they_name():
    text = BASE + "hyperparams: {tau: 0.1}\nalgos:\n  td3:\n  composite_td3:\n    {tau: 0.2, learning_rate: 3e-4, "
    text += "policy_kwargs: 'dict(layer_norm=True, activation_fn=nn.ELU)'}"
    _, groups = create_groups(text, hyperparams={"learning_rate": 0.01, "policy_kwargs": "dict(net_arch=[4])"})
    td3, composite = (build_template_model(group.runs[0], "cpu") for group in groups)
    assert (td3.tau, composite.tau, td3.lr_schedule(1), composite.lr_schedule(1)) == (0.1, 0.2, 0.01, 0.01)
    assert (composite.policy.net_arch, composite.policy.activation_fn.__name__) == ([4], "ELU")
    with pytest.raises(InputError, match="A flag sets tau, which the arm td3 sweeps"):
        create_plan(BASE + "algos: {td3: {sweep: {tau: [0.1, 0.2]}}}", hyperparams={"tau": 0.3})


def test_plain_td3_is_td3_delta_with_one_discount_and_the_same_preset():
    arms = "algos: {plain_td3: , td3_delta: , td3: , far: {algo: plain_td3, gamma: 0.999}}"
    entries = get_entries(create_plan(BASE + arms, preset="tuned", envs=["Hopper-v4"]), "Hopper-v4")
    assert entries["plain_td3"] == entries["td3_delta"] | {"gammas": [0.99]} and entries["far"]["gammas"] == [0.999]
    assert entries["plain_td3"]["preset"] == presets.get_preset("tuned", "TD3Delta") and "preset" not in entries["td3"]


@pytest.mark.parametrize("conf_file", [None, "entries.yml"])
def test_a_study_keeps_the_preset_that_it_was_started_with(conf_file, monkeypatch):
    Path("entries.yml").write_text("default: {preset: tuned}")
    text = BASE + f"algos: [td3_delta]\nconf_file: {conf_file or ''}"
    store_with_results(started := create_plan(text, envs=["Hopper-v4"]))
    monkeypatch.setitem(presets._PRESETS["tuned"]["all"], "tau", 0.123)
    update_plan(OUT, continued := create_plan(text, envs=["Hopper-v4"]))
    assert get_entries(continued, "Hopper-v4") == get_entries(started, "Hopper-v4")
    with pytest.raises(InputError, match=r"preset\.\w+ of td3_delta on Hopper-v4 was"):
        update_plan(OUT, create_plan(text, envs=["Hopper-v4"], preset="paper"))


@pytest.mark.parametrize("stored_by", ["this release", "a release with names of overrides", "the first release"])
def test_a_study_keeps_the_defaults_that_it_was_started_with(stored_by, capsys):
    store_with_results(plan := create_plan(ON_DEFAULTS))
    arm = plan["arms"]["td3_delta"]
    arm["hyperparams"]["Pendulum-v1"]["tau"] = 0.123
    del arm["hyperparams"]["Pendulum-v1"]["gamma"]
    if stored_by != "this release":
        del arm["sources"]
    if "names" in stored_by:
        arm["given"] = {"conf_file": False, "overrides": ["learning_starts", "noise_type"]}
    write_json(OUT / "plan.json", plan)
    for _ in range(2):
        settings, groups = create_groups(ON_DEFAULTS)
        update_plan(OUT, describe_plan(settings, groups))
        assert "keeps the gamma, tau that it was started with" in capsys.readouterr().out
        model = build_template_model(groups[0].runs[0], "cpu")
        assert (model.tau, model.gamma) == (0.123, 0.99)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("starts: 20", "starts: 30", "learning_starts of td3_delta on Pendulum-v1 was 20 .* is 30"),
        ("learning_starts: 20, ", "", "learning_starts .* was 20 .* is 1000"),
        ("normal", "null", "action_noise .* was 'unset'"),
        ("seeds: 1", "conf_file: paper", "of td3_delta on Pendulum-v1 was"),
        ("[td3_delta]", "{td3_delta: {algo: td3}}", "algorithm of td3_delta was 'td3_delta'"),
        ("n_timesteps: 40", "n_timesteps: 20", "n_timesteps was 40 .* Pass --n-timesteps 40, or choose another --out"),
        ("seeds: 1", "eval_freq: 10", "eval_freq was 2 .* Pass --eval-freq 2,"),
    ],
)
def test_a_change_to_runs_with_results_is_refused_by_name(old, new, message):
    store_with_results(create_plan(ON_DEFAULTS))
    before = read_plan(OUT)
    with pytest.raises(InputError, match=message):
        update_plan(OUT, create_plan(ON_DEFAULTS.replace(old, new)))
    assert read_plan(OUT) == before


def test_a_zoo_run_that_is_already_there_is_not_overwritten():
    (OUT / "td3_delta/Pendulum-v1_2").mkdir(parents=True)
    update_plan(OUT, create_plan(ON_DEFAULTS))
    with pytest.raises(InputError, match="belongs to no study"):
        update_plan(OUT, create_plan(ON_DEFAULTS, seeds=2))


def test_an_arm_on_the_zoos_default_entry_is_flagged():
    arms = create_plan("{algos: [td3], envs: [Hopper-v4, Hopper-v5], n_timesteps: 100}")["arms"]
    assert arms["td3"]["untuned"] == ["Hopper-v5"]


def test_a_bad_seed_list_is_refused():
    assert "Each of seeds" in run_cli(
        "compare --algos td3 --envs Pendulum-v1 --n-timesteps 9 --seed-list x --out out", status=2
    )


@pytest.mark.parametrize("path", sorted((TESTS.parent / "benchmark/studies").glob("*.yml")), ids=lambda path: path.name)
def test_the_benchmarks_study_files_train(path, tmp_path):
    """Every arm is built on every task; on the first task it is also updated."""
    settings = read_settings(path, {})
    for group in create_run_groups(settings, tmp_path)[: len(settings.arms)]:
        model = RunManager(group.runs[0], "cpu").build_model()
        model.learning_starts = 2
        assert model.learn(4)._n_updates >= 2
