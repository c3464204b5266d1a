import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import peers
from benchmarks.peers import epoch, forward, inverse
from benchmarks.peers.benchmark import TARGET_ERROR
from benchmarks.peers.plot import draw_curves
from benchmarks.peers.report import print_tables, write_curves
from benchmarks.peers.trial import run_trial

MODULE_NAMES = {"scimba": "scimba_jax"}


def parse_options(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=peers.__doc__)
    studies = parser.add_subparsers(dest="study", title="studies", description="The default is inverse.")

    def add_study(name, module, benchmark_class, seed_count, timeout, target_error=0.0):
        study = studies.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        solvers = benchmark_class.ours + benchmark_class.peers
        study.add_argument("--contenders", nargs="+", choices=solvers, default=solvers, help="the solvers to time")
        study.add_argument("--seeds", type=int, default=seed_count, help="the number of seeds without noise")
        study.add_argument("--budget", type=float, default=timeout, help="the timeout of a trial, in seconds")
        study.add_argument("--cores", type=int, default=2, help="the number of CPU cores")
        study.add_argument("--out", type=Path, default=Path("outputs/peers", name), help="the output directory")
        if target_error:
            study.add_argument("--stop", type=float, help="the error that ends a trial without noise; 0 for none")
        study.set_defaults(stop=target_error, single_seed=[])
        return study

    study = add_study("inverse", inverse, inverse.InverseBenchmark, 3, 12.0, 0.8 * TARGET_ERROR)
    study.add_argument("--noisy-seeds", type=int, default=10, help="the number of seeds at 5 %% noise")
    study = add_study("forward", forward, forward.ForwardBenchmark, 3, 35.0, TARGET_ERROR)
    equations = list(forward.SETTINGS)
    study.add_argument("--equations", nargs="+", choices=equations, default=equations, help="the problems")
    study.add_argument(
        "--single-seed", nargs="*", default=["deepxde", "pina"], help="the solvers that get only the first seed"
    )
    study = add_study("epoch", epoch, epoch.EpochBenchmark, 1, 2.5)
    networks = list(epoch.NETWORKS)
    study.add_argument("--networks", nargs="+", choices=networks, default=networks, help="the modules")
    study.add_argument("--points", nargs="+", type=int, default=[1024, 8192], help="the numbers of collocation points")
    has_study = bool(arguments) and (arguments[0] in ("-h", "--help") or not arguments[0].startswith("-"))
    return parser.parse_args(arguments if has_study else ["inverse", *arguments])


def list_benchmarks(options):
    """Each with its number of seeds."""
    if options.study == "inverse":
        seed_counts = {"clean": options.seeds, "5pct": options.noisy_seeds}
        return [(inverse.InverseBenchmark(noise), count) for noise, count in seed_counts.items()]
    if options.study == "forward":
        return [(forward.ForwardBenchmark(equation), options.seeds) for equation in options.equations]
    return [(epoch.EpochBenchmark(name, count), options.seeds) for name in options.networks for count in options.points]


def filter_installed(solvers, peer_names):
    missing = [name for name in solvers if name in peer_names and find_spec(MODULE_NAMES.get(name, name)) is None]
    for name in missing:
        print(f'{name} is not installed, so it is skipped: pip install -e ".[peers]"\n')
    return [name for name in solvers if name not in missing]


def run_trials(options):
    """Solvers are interleaved within a seed, so that a drift in the machine's speed affects all of them."""
    curves, benchmarks = {}, list_benchmarks(options)
    solvers = filter_installed(options.contenders, benchmarks[0][0].peers)
    for benchmark, seed_count in benchmarks:
        target_error = options.stop if benchmark.has_target_error else 0
        for seed in range(seed_count):
            for name in (name for name in solvers if seed == 0 or name not in options.single_seed):
                label = f"{name}, {benchmark.name}, seed {seed}"
                try:
                    curve = run_trial(benchmark, name, seed, options.budget, target_error, options.cores)
                except Exception as error:  # one broken library must not discard the other results
                    print(f"{label} failed and is omitted: {error!r}\n")
                    continue
                curves.setdefault(benchmark, {}).setdefault(name, {})[seed] = curve
                last = curve[-1]
                error_text = f", error {last.error:.1e}" if last.errors else ""
                print(f"{label}: {last.step} steps in {last.seconds:.2f} s{error_text}", file=sys.stderr)
    return curves


def main(arguments):
    options = parse_options(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    curves = run_trials(options)
    if not curves:
        sys.exit("nothing was measured")
    print_tables(curves)
    write_curves(options.out / "curves.csv", curves)
    if next(iter(curves)).error_label:
        draw_curves(options.out / "error_against_time.png", curves)
    print(f"wrote the curves to {options.out}", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
