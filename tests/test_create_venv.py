import os
import shutil
import subprocess

import pytest
from support import ROOT

VERSION = (ROOT / ".python-version").read_text().strip()
pytestmark = pytest.mark.skipif(os.name != "posix", reason="the Makefile needs a POSIX shell")

# Stands in for an interpreter of the right version: it passes the version check and creates an environment of itself.
MATCHING = 'if [ "$1" = -m ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/pip"; fi'


@pytest.fixture
def create_venv(tmp_path):
    """Runs the script with a PATH that holds only coreutils and the given mock commands."""
    path = tmp_path / "path"
    path.mkdir()
    for name in ("cat", "cp", "date", "dirname", "mkdir", "mv"):
        (path / name).symlink_to(shutil.which(name))

    def run_script(commands, *arguments):
        for name, body in commands.items():
            (path / name).write_text(f"#!/bin/sh\n{body}\n")
            (path / name).chmod(0o755)
        command = [ROOT / "scripts/create-venv", tmp_path / "venv", *arguments]
        return subprocess.run(command, env={"PATH": str(path)}, capture_output=True, text=True)

    return run_script


def test_versioned_interpreter_is_used_when_python3_is_another_version(create_venv, tmp_path):
    assert create_venv({"python3": "exit 1", f"python{VERSION}": MATCHING}).returncode == 0
    assert (tmp_path / "venv/bin/pip").exists()


def test_uv_provides_a_missing_interpreter(create_venv, tmp_path):
    marker = tmp_path / "installed"
    uv = f'case $2 in install) mkdir "{marker}";; find) [ -d "{marker}" ] && echo downloaded;; esac'
    assert create_venv({"python3": "exit 1", "uv": uv, "downloaded": MATCHING}).returncode == 0
    assert marker.exists() and (tmp_path / "venv/bin/pip").exists()


@pytest.mark.parametrize(("arguments", "cause"), [((), "uv could not provide"), (("python3",), "not that version")])
def test_missing_interpreter_is_an_error_that_names_the_version(arguments, cause, create_venv, tmp_path):
    result = create_venv({"python3": "exit 1", "uv": "exit 2"}, *arguments)
    assert result.returncode == 1 and f"needs Python {VERSION}" in result.stderr and cause in result.stderr
    assert not (tmp_path / "venv").exists()


def test_environment_of_another_version_is_moved_aside(create_venv, tmp_path):
    (tmp_path / "venv").mkdir()
    (tmp_path / "venv/notes.txt").write_text("kept")
    assert create_venv({f"python{VERSION}": MATCHING}).returncode == 0
    assert [file.read_text() for file in tmp_path.glob("venv-old-*/notes.txt")] == ["kept"]
    assert (tmp_path / "venv/bin/pip").exists()
