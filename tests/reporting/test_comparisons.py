import numpy as np
import pytest
from cli_support import create_fake_run

from pinn_runner.cli.compose import compose_config
from pinn_runner.reporting.comparisons import find_retained_epochs
from pinn_runner.reporting.overlays import resample_histories
from pinn_runner.storage.records import Record, write_csv, write_json


def test_curves_omit_the_epochs_of_discarded_widths(tmp_path):
    record = create_fake_run(compose_config(["equation=rogue_wave"]), tmp_path)
    stages = [{"name": f"adamw ({name})", "epochs": 1, "stopped": ""} for name in ("width 14", "width 64", "all data")]
    write_json(tmp_path / "run.json", record.info | {"stages": stages})
    assert find_retained_epochs(Record(tmp_path)).tolist() == [True, False, True]


def test_sparse_histories_are_interpolated_and_keep_their_last_value(tmp_path):
    histories = {"long": {1: 1.0, 2: None, 3: 0.01}, "short": {1: 1.0, 2: 0.5}, "no_errors": {1: None}}
    for name, errors in histories.items():
        write_csv(tmp_path / name / "history.csv", ({"epoch": t, "seconds": t, "u_rel_l2": errors[t]} for t in errors))
    times, values = resample_histories([Record(tmp_path / name) for name in histories], "u_rel_l2")
    assert (times[0], times[-1]) == (1, 3)
    assert values == pytest.approx(np.array([0.1 ** (times - 1), 0.5 ** np.minimum(times - 1, 1)]))
