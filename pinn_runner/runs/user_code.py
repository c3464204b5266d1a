"""Checks the targets of a config without importing them, and makes each label name what runs."""

from dataclasses import asdict

from pinn_runner.config.dotted import replace_settings
from pinn_runner.config.schema import Config
from pinn_runner.config.targets import NETWORKS, TARGET, find_source_files, list_user_targets
from pinn_runner.errors import InputError
from pinn_runner.runs.models import MODELS


def name_user_targets(config: Config) -> Config:
    """`config` with a `model.name` for its `model.network`: the one given, or else that of the class."""
    for user_target in list_user_targets(asdict(config)):
        if not all(part.isidentifier() for part in user_target.split(".")) or "." not in user_target:
            raise InputError(
                f"{TARGET} must name a module and a class in it, as my_module.MyClass does, not {user_target!r}"
            )
        find_source_files(user_target, config.code_directories or ())
    name, target = config.model.name, config.model.network.get(TARGET)
    if target is None:
        if name not in ("auto", *MODELS):
            raise InputError(
                f"model.name must be one of auto, {', '.join(MODELS)}, not {name!r}, "
                f"unless model.network.{TARGET} is set"
            )
        return config
    if name == "auto":
        name = next((key for key in NETWORKS if NETWORKS[key] == target), target.rpartition(".")[2])
    if name in MODELS and NETWORKS.get(name) != target:
        raise InputError(f"model.name={name} is a built-in model, and would mislabel {target}: choose another name")
    return replace_settings(config, {"model.name": name})
