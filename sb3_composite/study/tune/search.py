"""The state of a search, and the decisions that Optuna makes on it.

``search.json`` is the only storage. Optuna gets a new in-memory study for each decision, because every trial's score
changes when a later trial widens a task's scale.
"""

import statistics
from dataclasses import asdict, dataclass
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from sb3_composite.errors import InputError
from sb3_composite.study.storage import find_difference, get_evaluation_steps, read_json, write_json
from sb3_composite.study.tune.problem import SEARCH_FILE, START_LABEL, TRIALS_DIRECTORY, Problem
from sb3_composite.study.tune.trial import TrialRecord, compute_trial_scores

#: The shares of the budget at which a trial can be pruned.
PRUNING_SHARES = (0.25, 0.5, 0.75)
#: How far a score must be below the median to be pruned. Before anything has been learned, smaller gaps are noise.
PRUNING_MARGIN = 0.05
#: How many trials are sampled at random, and how many must be complete before one is pruned.
RANDOM_TRIAL_COUNT, UNPRUNED_TRIAL_COUNT = 8, 3
_OPTUNA_STATES = {"running": TrialState.RUNNING, "pruned": TrialState.PRUNED, "complete": TrialState.COMPLETE}


def _get_fixed_settings(plan: dict[str, Any]) -> dict[str, Any]:
    arm = plan["arms"][START_LABEL]
    return plan | {"arms": None, "algo": arm["algorithm"], "hyperparams": arm["hyperparams"]}


def _create_study(trials: list[FrozenTrial], sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(trials)
    return study


def _freeze_trial(trial: TrialRecord, state: TrialState, **fields: Any) -> FrozenTrial:
    distributions = {name: json_to_distribution(text) for name, text in trial.distributions.items()}
    return create_trial(state=state, params=trial.params, distributions=distributions, **fields)


@dataclass
class Search:
    problem: Problem
    trials: list[TrialRecord]

    @classmethod
    def open(cls, problem: Problem) -> "Search":
        """Start a search or continue the directory's. Refuses settings under which its scores would not hold."""
        path = problem.directory / SEARCH_FILE
        if not path.exists():
            if (problem.directory / TRIALS_DIRECTORY).exists():
                raise InputError(f"{problem.directory} has trials but no {SEARCH_FILE}. Choose another --out.")
            return cls(problem, [])
        stored = read_json(path)
        if difference := find_difference(*map(_get_fixed_settings, (stored["plan"], problem.describe()))):
            raise InputError(
                f"{difference.key} was {difference.first!r:.200} when {problem.directory} was started and is "
                f"{difference.second!r:.200} now. Restore it, or choose another --out."
            )
        return cls(problem, [TrialRecord(**trial) for trial in stored["trials"]])

    def save(self) -> None:
        content = {"plan": self.problem.describe(), "trials": list(map(asdict, self.trials))}
        write_json(self.problem.directory / SEARCH_FILE, content)

    def get_stage_steps(self) -> list[int]:
        """Return the steps at which trials are scored: the pruning points, rounded to evaluations, and the budget."""
        n_timesteps, eval_freq = self.problem.settings.n_timesteps, self.problem.settings.eval_freq
        steps = {int(share * n_timesteps) // eval_freq * eval_freq for share in PRUNING_SHARES}
        return [*sorted(steps - {0}), n_timesteps]

    def compute_scores(self) -> dict[int, dict[int, float]]:
        """Return each trial's score at each stage that it has reached, by trial number and step."""
        scores: dict[int, dict[int, float]] = {trial.number: {} for trial in self.trials}
        for step in self.get_stage_steps():
            evaluation_steps = get_evaluation_steps(step, self.problem.settings.eval_freq)
            for number, score in compute_trial_scores(self.trials, evaluation_steps).items():
                scores[number][step] = score
        return scores

    def _freeze_trials(self) -> list[FrozenTrial]:
        scores, n_timesteps = self.compute_scores(), self.problem.settings.n_timesteps
        return [
            _freeze_trial(
                trial,
                _OPTUNA_STATES[trial.state],
                value=scores[trial.number][n_timesteps] if trial.state == "complete" else None,
                intermediate_values=scores[trial.number],
            )
            for trial in self.trials
            if trial.state in _OPTUNA_STATES
        ]

    def add_trial(self) -> TrialRecord:
        number = len(self.trials)
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, seed=number)
        suggestion = _create_study(self._freeze_trials(), sampler).ask()
        overrides = self.problem.suggest_overrides(suggestion)
        distributions = {name: distribution_to_json(each) for name, each in suggestion.distributions.items()}
        self.trials.append(TrialRecord(number, suggestion.params, distributions, overrides))
        self.save()
        return self.trials[-1]

    def should_prune(self, trial: TrialRecord) -> bool:
        """Whether the trial is clearly below the median of the complete trials at the step that it has reached."""
        scores = self.compute_scores()
        complete_scores = [scores[other.number][trial.steps] for other in self.trials if other.state == "complete"]
        if len(complete_scores) < UNPRUNED_TRIAL_COUNT:
            return False
        return scores[trial.number][trial.steps] < statistics.median(complete_scores) - PRUNING_MARGIN

    def rank_trials(self) -> list[TrialRecord]:
        """Return the complete and pruned trials, best first. A trial that was pruned earlier ranks lower."""
        scores = self.compute_scores()
        ended = [trial for trial in self.trials if trial.state in ("complete", "pruned")]
        return sorted(ended, key=lambda trial: (-trial.steps, -scores[trial.number][trial.steps]))

    def get_best_trial(self) -> TrialRecord | None:
        return next((trial for trial in self.rank_trials() if trial.state == "complete"), None)

    def compute_importances(self) -> dict[str, float]:
        """Return each parameter's PED-ANOVA importance. It needs only ranks, so pruned trials count too."""
        ranked = self.rank_trials()
        if len(ranked) < 2:
            return {}
        study = _create_study([_freeze_trial(trial, TrialState.COMPLETE, value=-i) for i, trial in enumerate(ranked)])
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
