"""A sweep whose values Optuna samples, one trial at a time, from the specified ranges and lists.

Optuna stores nothing. The trials are in sweep.json and their results in results.csv. Each trial is sampled from a new
study of all earlier ones, with a seed that depends on its index, so a continued search equals an uninterrupted one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.utils import instantiate

from pinn_runner.cli.compose import MAX_JOBS, Composer, convert_hydra_errors
from pinn_runner.cli.jobs import Job
from pinn_runner.cli.launch import JobRunner
from pinn_runner.cli.overrides import KEY_TYPES, get_key, to_labels
from pinn_runner.errors import InputError
from pinn_runner.reporting.ranking import is_maximized, select_scored_runs
from pinn_runner.storage.records import Row, create_corruption_error, read_csv, read_json, write_json

_MAX_SAMPLING_ATTEMPTS = 200  # for a new trial; of 20 combinations, the last is missed once in 30,000 searches


def has_interval(composer: Composer, overrides: list[str]) -> bool:
    return any(composer.parse_override(override).is_interval_sweep() for override in overrides)


def _parse_range(composer: Composer, override: str) -> Row | None:
    """The arguments of Optuna's `FloatDistribution` or, with `step`, `IntDistribution`. `None` for other overrides."""
    sweep, key = composer.parse_override(override).value(), get_key(override)
    if isinstance(sweep, RangeSweep) and key != "seed" and len(composer.expand_override(override)) > 1:
        values = list(sweep.range())
        return {"low": min(values), "high": max(values), "step": abs(sweep.step)} if type(values[0]) is int else None
    if not isinstance(sweep, IntervalSweep):
        return None
    if key == "seed":
        raise InputError("a search does not choose the seed: list seeds, and each trial is scored by their median")
    low, high, is_log = sweep.start or 0.0, sweep.end or 0.0, "log" in sweep.tags
    if sweep.tags - {"log"} or not -math.inf < low < high < math.inf or (is_log and low <= 0):
        raise InputError(f"'{override}' is not interval(LOW,HIGH) with LOW < HIGH, or tag(log,...) of one above 0")
    if KEY_TYPES.get(key) is not int and not isinstance(sweep.start, int):
        return {"low": low, "high": high, "log": is_log}
    if math.ceil(low) >= math.floor(high):
        raise InputError(f"'{override}' contains fewer than two integers")
    return {"low": math.ceil(low), "high": math.floor(high), "log": is_log, "step": 1}


def to_endpoints(composer: Composer, override: str) -> str:
    """Replace a range by its two endpoints, which are validated like any sweep before the search starts."""
    bounds = _parse_range(composer, override)
    return f"{override.partition('=')[0]}={bounds['low']},{bounds['high']}" if bounds else override


class Search:
    def __init__(
        self, runner: JobRunner, overrides: list[str], objective: str | None, plan_job: Callable[[Job], Job]
    ) -> None:
        if not find_spec("optuna"):
            raise InputError('a search needs Optuna, which is the extra "search": pip install optuna')
        from optuna import distributions, logging

        logging.set_verbosity(logging.ERROR)
        self._sweeper = runner.composed.hydra.sweeper
        self._manifest_path = runner.output_directory / "sweep.json"
        self._objective = objective
        self._plan_sweep_job = plan_job
        self.is_adaptive = not self._sweeper.sampler._target_.endswith(".RandomSampler")
        self._fixed_overrides: list[str] = []
        self._seed_overrides: list[list[str]] = [[]]
        self._space: dict[str, Any] = {}  # Optuna's distributions, by the left side of the override
        for override in overrides:
            left = override.partition("=")[0]
            if bounds := _parse_range(runner.composer, override):
                create = distributions.IntDistribution if "step" in bounds else distributions.FloatDistribution
                self._space[left] = create(**bounds)
            elif len(choices := runner.composer.expand_override(override)) == 1:
                self._fixed_overrides += choices
            elif get_key(override) == "seed":
                self._seed_overrides = [[seed] for seed in choices]
            else:
                self._space[left] = distributions.CategoricalDistribution([c.partition("=")[2] for c in choices])
        if not self._space:
            raise InputError("there is nothing to search: give a key an interval(LOW,HIGH), or several values")
        if self.is_adaptive and not objective:
            raise InputError("an adaptive search needs objective=METRIC; hydra/sweeper/sampler=random needs none")
        max_trials = MAX_JOBS // len(self._seed_overrides)
        if not isinstance(self._sweeper.n_trials, int) or not 0 < self._sweeper.n_trials <= max_trials:
            raise InputError(f"hydra.sweeper.n_trials must be an integer from 1 to {max_trials:,}")
        with convert_hydra_errors("hydra.sweeper.sampler: "):
            instantiate(self._sweeper.sampler)

    def create_jobs(self) -> list[Job]:
        """An unplanned job for each trial and seed. Trials in sweep.json are kept even if `n_trials` is now lower."""
        self._manifest = read_json(self._manifest_path, {"trials": [dict]})
        # A trial's values become overrides, so any other text in the file would be parsed and interpolated.
        if not all(map(self._is_in_search_space, self._manifest["trials"])):
            raise create_corruption_error(self._manifest_path, "a trial has a value outside the search space")
        indices = range(max(self._sweeper.n_trials, len(self._manifest["trials"])))
        return [Job(seed, {"trial": index} | to_labels(seed)) for index in indices for seed in self._seed_overrides]

    def _is_in_search_space(self, trial: Row) -> bool:
        return trial.keys() == self._space.keys() and all(
            isinstance(value, int | float) or value in getattr(self._space[key], "choices", ())
            for key, value in trial.items()
        )

    def plan_job(self, job: Job) -> Job:
        index, trials = job.labels["trial"], self._manifest["trials"]
        if index == len(trials) and (trial := self._sample_trial(trials)):
            trials.append(trial)
            write_json(self._manifest_path, self._manifest)
        if index >= len(trials):
            return replace(job, status="skipped", error="no untried combination was found")
        overrides = [*(f"{left}={value}" for left, value in trials[index].items()), *job.overrides]
        labels = {"trial": index} | to_labels(overrides)
        return self._plan_sweep_job(Job([*self._fixed_overrides, *overrides], labels))

    def _sample_trial(self, trials: list[Row]) -> Row | None:
        import optuna

        seed = (self._sweeper.sampler.seed * MAX_JOBS + len(trials)) % 2**32
        study = optuna.create_study(sampler=instantiate(self._sweeper.sampler, seed=seed))
        for params, loss in zip(trials, self._read_losses(len(trials)), strict=False):
            state = optuna.trial.TrialState.RUNNING if loss is None else optuna.trial.TrialState.COMPLETE
            study.add_trial(optuna.create_trial(state=state, value=loss, params=params, distributions=self._space))
        fallback = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        for attempt in range(_MAX_SAMPLING_ATTEMPTS):
            params = (fallback if attempt else study).ask(self._space).params
            if (trial := {key: _round_value(params[key], self._space[key]) for key in self._space}) not in trials:
                return trial
        return None

    def _read_losses(self, trial_count: int) -> list[float | None]:
        """Each trial's median objective, to be minimized: `None` until its runs end, and inf if none has a result."""
        startup_trial_count = self._sweeper.sampler.get("n_startup_trials", 1)
        if not self.is_adaptive or not self._objective or trial_count < startup_trial_count:
            return []
        rows = read_csv(path) if (path := self._manifest_path.with_name("results.csv")).exists() else []
        runs, sign = select_scored_runs(rows, ["trial"], self._objective), -1 if is_maximized(self._objective) else 1
        medians = sign * runs.groupby("trial")[self._objective].median() if len(runs) else {}
        unfinished = {row["trial"] for row in rows if row["status"] in ("pending", "running", "interrupted")}
        return [None if i in unfinished or not rows else float(medians.get(i, math.inf)) for i in range(trial_count)]


def _round_value(value: float | str, distribution: Any) -> float | str:
    """Round a float to about four digits of its range, so that the best trial is easy to type as an override."""
    if not isinstance(value, float):
        return value
    low, high = distribution.low, distribution.high
    digits = 4 + max(0, math.floor(math.log10(max(-low, high) / (high - low))))
    return min(max(float(f"{value:.{digits}g}"), low), high)
