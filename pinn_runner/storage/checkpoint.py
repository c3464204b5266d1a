"""checkpoint.pt: written atomically, verified on reading, and loadable with `weights_only=True`."""

import zipfile
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from pinn_runner.storage.records import (
    CHECKPOINT_FILE,
    FORMAT,
    Row,
    check_format,
    create_corruption_error,
    write_atomically,
)


def save_checkpoint(directory: Path, content: Row) -> None:
    # `weights_only=True` rejects a file that contains a NumPy scalar.
    content = tree_map_only(np.generic, lambda scalar: scalar.item(), content)
    with write_atomically(directory / CHECKPOINT_FILE) as file:
        torch.save({"format": FORMAT, **content}, file)


def load_checkpoint(directory: Path) -> Row:
    path = directory / CHECKPOINT_FILE
    try:
        # torch.load does not verify the archive's checksums, so a flipped bit would become a wrong weight.
        with zipfile.ZipFile(path) as archive:
            if (member := archive.testzip()) is not None:
                raise ValueError(f"{member} fails its checksum")
        content = torch.load(path, map_location="cpu", weights_only=True)
        format_version = content["format"]
    except Exception as error:  # a corrupt pickle can raise almost any exception
        raise create_corruption_error(path, error) from error
    check_format(path, format_version)
    return content
