"""The entry point: parses the arguments, starts a run, a sweep or tables, and turns errors into exit codes."""

import argparse
import atexit
import gc
import io
import shlex
import signal
import sys
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import hydra
from hydra.types import RunMode

from pinn_runner.cli import internals
from pinn_runner.cli.compose import CONFIG_DIRECTORY, Composer, enable_slurm_requeue, to_config
from pinn_runner.cli.overrides import get_key, get_text, normalize_overrides, omit_keys, parse_value, unescape_names
from pinn_runner.errors import InputError, RunnerError
from pinn_runner.reporting.terminal import print_message

HELP = """\
Recover the potential of a nonlinear Schrödinger equation, or a wavefield, from noisy samples,
or solve the equation with a physics-informed neural network.

usage: {program} [-m] [--config-dir DIR] [KEY=VALUE ...]

Examples
  {program}                                        cqnlse, ppts, clean, fast
  {program} equation=log_nlse noise=5pct seed=1    one run
  {program} task=forward equation=peregrine        a forward problem
  {program} -m model=ppts,mpinn seed=0,1,2         a sweep
  {program} table=ppts_3 recipe=paper              a published table beside ours
  {program} resume=RUN_DIR                         continue an interrupted run
  {program} -m equation=rogue_wave noise=5pct model=ddonn \\
      objective=held_out_rel_l2 "recipe.lr=tag(log,interval(1e-3,1e-1))"
  {program} equation=custom data.path=shots.csv \\
      equation.residual="I*u_t + 0.5*u_xx + abs(u)**2*u + V*u"

Groups
{groups}

Common keys
  seed=0  noise=0.03  recipe.epochs=1e4  figures=false  hydra.run.dir=DIR
  equation.coefficients.NAME=1.5  equation.unknown=[NAME]  equation.symmetry=pt
  data.path=FILE  data.axes=[t,x]  data.extent.x=[-1,1]  data.keys.ROLE=NAME

Options
  -m, --multirun    run every combination of comma-separated values;
                    hydra/launcher=joblib or submitit_slurm runs them in parallel,
                    and objective=METRIC ranks them; statistic=mean and
                    columns=[METRIC,...] change their table
  --config-dir DIR  add your own group options, such as DIR/equation/NAME.yaml
  --cfg job         print every key and its value without running
  --hydra-help      Hydra's other options"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit codes: 2 for invalid input, 1 for a failed run or job, 130 after Ctrl-C or SIGTERM."""
    # Garbage collection over the libraries' long-lived objects, at import and at exit, takes a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _dispatch_command(list(sys.argv[1:] if arguments is None else arguments))
    except (RunnerError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}".rstrip(), file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its bindings would list every uncollected object as a leak
        gc.freeze()


def _dispatch_command(arguments: list[str]) -> None:
    options, unknown = internals.parse_hydra_arguments(arguments)
    if unknown:
        raise InputError(f"there is no option {unknown[0]}. Settings are written KEY=VALUE; --help shows how")
    enable_slurm_requeue()
    composer = Composer(options.config_dir, options.config_name or "config")
    program = "python train.py" if Path(sys.argv[0]).name == "train.py" else "pinn-runner"
    if options.help:
        print_message(HELP.format(program=program, groups=_format_groups(composer)))
    elif options.hydra_help or options.shell_completion or options.cfg or options.info:
        _print_hydra_report(composer, arguments, options)
    elif options.config_path or options.experimental_rerun:
        raise InputError("--config-path and --experimental-rerun are not supported: use --config-dir, or resume=")
    else:
        is_sweep = options.multirun or "hydra.mode=MULTIRUN" in arguments
        overrides = normalize_overrides(options.overrides, is_sweep)
        _run_overrides(composer, overrides, is_sweep, command=f"{program} {shlex.join(arguments)}")


def _run_overrides(composer: Composer, overrides: list[str], is_sweep: bool, command: str) -> None:
    from pinn_runner.cli import single, sweeps, tables  # these import numerical libraries, which --help does not need

    by_key = {get_key(override): override for override in overrides}
    if "resume" in by_key and (is_sweep or "table" in by_key):
        raise InputError("resume= continues one run. To continue a sweep or a table, repeat its command")
    if "objective" in by_key and "table" in by_key:
        raise InputError("objective= ranks the runs of a sweep, not of a table")
    is_trusted = "trust_code" in by_key and parse_value(by_key["trust_code"]) is True
    # The objective is not part of the config, so ranking a sweep by another metric needs no retraining.
    objective = get_text(by_key["objective"]) if "objective" in by_key else None
    overrides = omit_keys(overrides, ["objective", "trust_code"])
    if "table" in by_key:
        tables.run_tables(composer, overrides, command)
    elif is_sweep or (composed := composer.compose(overrides)).hydra.mode is RunMode.MULTIRUN:
        sweeps.run_sweep(composer, overrides, objective)
    elif objective:
        raise InputError("objective= ranks the runs of a sweep: add -m and the values to try")
    elif composed.resume is not None:
        single.resume_run(Path(composed.resume), to_config(composed), is_trusted)
    else:
        single.start_run(composer, composed)


def _print_hydra_report(composer: Composer, arguments: list[str], options: argparse.Namespace) -> None:
    """Delegate to Hydra an option that only prints, such as --cfg."""
    overrides = options.overrides
    if not options.shell_completion:
        overrides = normalize_overrides(
            omit_keys(overrides, ["table", "objective", "statistic", "columns", "trust_code"])
        )
        to_config(composer.compose(overrides))  # raises our error messages instead of Hydra's
    argv = [sys.argv[0], *overrides, *(argument for argument in arguments if argument not in options.overrides)]
    output = io.StringIO()
    try:
        with internals.patch_attribute(sys, "argv", argv), internals.allow_lazy_help(), redirect_stdout(output):
            hydra.main(str(CONFIG_DIRECTORY), "config", version_base="1.3")(lambda _: None)()
    finally:
        print_message(unescape_names(output.getvalue().removesuffix("\n")))


def _format_groups(composer: Composer) -> str:
    return "\n".join(
        textwrap.fill(
            ", ".join(composer.list_options(group)), 100, initial_indent=f"  {group:10}", subsequent_indent=" " * 12
        )
        for group in ("equation", "model", "noise", "recipe", "sampler", "weighting", "device", "table")
    )
