import hashlib
import json

import numpy as np
import pytest
from cli_support import create_fake_run, run_command

from pinn_runner.cli.compose import compose_config
from pinn_runner.errors import InputError
from pinn_runner.reporting.summary import format_summary
from pinn_runner.runs.stored import hash_files
from pinn_runner.storage.records import Record, read_columns, read_csv, write_csv


def test_floats_round_trip_exactly(tmp_path):
    rng = np.random.default_rng(0)
    rows = [{"v": v} for v in [*rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500), np.inf, 5e-324]]
    write_csv(tmp_path / "t.csv", rows)
    assert read_csv(tmp_path / "t.csv") == rows
    assert read_columns(tmp_path / "t.csv")["v"].tolist() == [row["v"] for row in rows]


def test_integers_and_text_keep_their_type_beside_empty_cells(tmp_path):
    rows = [{"n": 2**60 + 1, "=name": "=1+1"}, {"=name": "NA", "mixed": 3}, {"n": -2, "=name": 'β, "b"', "mixed": 0.5}]
    write_csv(tmp_path / "t.csv", rows)
    text = 'n,\'=name,mixed\n1152921504606846977,\'=1+1,\n,NA,3\n-2,"β, ""b""",0.5\n'
    assert (tmp_path / "t.csv").read_text(encoding="utf-8") == text
    assert repr(read_csv(tmp_path / "t.csv")[1]) == repr({"'=name": "NA", "mixed": 3})


def test_the_data_hash_is_that_of_format_1(tmp_path):
    (tmp_path / "a").write_bytes(b"re")
    (tmp_path / "b").write_bytes(b"im")
    expected = hashlib.sha256(hashlib.sha256(b"re").digest() + hashlib.sha256(b"im").digest()).hexdigest()
    assert hash_files([tmp_path / "a", tmp_path / "b"]) == expected


@pytest.mark.parametrize("name", ["run.json", "metrics.csv"])
@pytest.mark.parametrize("content", [b"", b"[]", b"null", b'{"format": 1}', b"\xff\xfe\0", b'a,b\n1,2,3,4\n"', b"a\n1"])
def test_a_corrupt_file_is_named(tmp_path, name, content):
    create_fake_run(compose_config([]), tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        format_summary(Record(tmp_path))


def test_text_in_place_of_a_number_is_corruption(tmp_path):
    write_csv(tmp_path / "metrics.csv", [create_fake_run(compose_config([]), tmp_path).metrics | {"u_rel_l2": "1e"}])
    with pytest.raises(InputError, match="u_rel_l2 is not a number"):
        format_summary(Record(tmp_path))


@pytest.mark.parametrize("value", [None, 7, [7], {"name": 7}])
def test_no_wrong_part_of_run_json_gives_a_traceback(tmp_path, value):
    info = create_fake_run(compose_config([]), tmp_path).info
    assert run_command(f"resume={tmp_path}") == 0
    broken = [info | {key: value} for key in ("config", "hardware", "stages", "warnings", "status", "format")]
    broken += [info | {"config": info["config"] | {key: value}} for key in ("model", "data", "noise", "equation")]
    for content in broken:
        (tmp_path / "run.json").write_text(json.dumps(content))
        assert run_command(f"resume={tmp_path}") == 2, content
