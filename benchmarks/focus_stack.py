"""The error on held-out planes of a measured through-focus stack, against hotopy if that is installed.

python -m benchmarks.focus_stack DIRECTORY

The directory contains z=Z.png, flat.png and held_out/z=Z.png: the cell of ralfmouthaan/DHM (MIT), binned 4 × 4. Each
predicted plane is registered and scaled to the measured one, and the error is relative to that plane's contrast.
hotopy runs its nonlinear Tikhonov method. It has no model of stage drift, so its planes are registered to our fit.
"""

import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, optimize, signal

from benchmarks.common import build_config, print_header, print_row
from pinn_runner import api
from pinn_runner.runs import experiment

PIXEL_SIZE, DISPERSION, INITIAL_DISPERSION = 0.64, 0.0423, 0.036


def read_planes(directory, flat):
    """Return the images [x, y] by z, normalized to a mean of one."""
    ratios = {float(path.stem[2:]): np.array(Image.open(path), float).T / flat for path in directory.glob("z=*.png")}
    return {z: ratios[z] / ratios[z].mean() for z in sorted(ratios)}


def shift_image(image, shift):
    return ndimage.shift(image, shift, order=3, mode="nearest")


def register_image(predicted, measured, pattern=1.0):
    """Return the shift that aligns `predicted` with `measured`, and the remaining error."""

    def compute_error(shift):
        image = shift_image(predicted, shift) * pattern
        return np.linalg.norm(image / image.mean() - measured) / np.linalg.norm(measured - 1)

    correlation = signal.correlate(measured - 1, predicted - predicted.mean(), "same")
    integer_shift = np.unravel_index(correlation.argmax(), correlation.shape) - np.array(measured.shape) // 2
    options = {"initial_simplex": integer_shift + 0.4 * np.eye(3, 2), "xatol": 0.05, "fatol": 1e-3}
    result = optimize.minimize(compute_error, integer_shift, method="Nelder-Mead", options=options)
    return result.x, result.fun


def compute_held_out_error(predict_intensity, held_out, pattern=1.0):
    return float(
        np.mean([register_image(predict_intensity(z), measured, pattern)[1] for z, measured in held_out.items()])
    )


def fit_stack(directory, temporary_directory, *equation):
    files = f"data.path='{directory}/z={{z}}.png'", f"data.flat={directory}/flat.png"
    config = build_config(
        "equation=custom", *files, f"data.spacing.x={PIXEL_SIZE}", f"data.spacing.y={PIXEL_SIZE}", *equation
    )
    config.figures = False
    output_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    experiment.run_experiment(config, output_directory, progress=False)
    run = api.load(output_directory)
    background = run.metrics.get("background", 0.0)
    return run, lambda z: np.abs(run.u(run.field["x"][:, None], run.field["y"], z)) ** 2 + background


def fit_with_hotopy(measured, iterations):
    import torch
    from hotopy import holo

    margin = 32
    fresnel = [PIXEL_SIZE**2 / (4 * np.pi * DISPERSION * (z or 1e-3)) for z in measured]
    stack = np.pad(np.array(list(measured.values()), np.float32), [(0, 0), *[(margin, margin)] * 2], "edge")
    start_time = time.perf_counter()
    field = torch.exp(holo.Tikhonov(stack.shape[1:], fresnel, betadelta=None)(stack, max_iter=iterations))
    seconds, k = time.perf_counter() - start_time, 2 * np.pi * np.fft.fftfreq(stack.shape[1], PIXEL_SIZE)

    def predict_intensity(z):
        u = np.fft.ifft2(np.fft.fft2(field.numpy()) * np.exp(-1j * DISPERSION * z * (k[:, None] ** 2 + k**2)))
        return np.abs(u[margin:-margin, margin:-margin]) ** 2

    return seconds, predict_intensity


def main(directory):
    directory = Path(directory).resolve()
    flat = np.array(Image.open(directory / "flat.png"), float).T
    measured, held_out = read_planes(directory, flat), read_planes(directory / "held_out", flat)
    print_header("fit", "held-out error", "s")
    with tempfile.TemporaryDirectory() as temporary_directory:
        residual = f"equation.residual=I*u_z + {DISPERSION}*(u_xx + u_yy)"
        run, predict_intensity = fit_stack(directory, temporary_directory, residual)
        for name, pattern in ("ours", run.reference["fixed_pattern"]), ("ours, from u alone", 1.0):
            print_row(name, compute_held_out_error(predict_intensity, held_out, pattern), run.metrics["train_seconds"])
        run, predict_with_background = fit_stack(directory, temporary_directory, residual, "measurement.background=fit")
        print_row(
            f"ours, finding a background of {run.metrics['background']:.2f}",
            compute_held_out_error(predict_with_background, held_out, run.reference["fixed_pattern"]),
            run.metrics["train_seconds"],
        )
        overrides = (
            "equation.residual=I*u_z + a*(u_xx + u_yy)",
            "equation.unknown=[a]",
            f"+equation.coefficients.a={INITIAL_DISPERSION}",
        )
        run, predict_with_fitted_dispersion = fit_stack(directory, temporary_directory, *overrides)
        print_row(
            f"ours, finding a = {run.metrics['coefficient_a']:.4f}",
            compute_held_out_error(predict_with_fitted_dispersion, held_out, run.reference["fixed_pattern"]),
            run.metrics["train_seconds"],
        )
        if find_spec("hotopy"):
            registered = {
                z: shift_image(image, -register_image(predict_intensity(z), image)[0]).clip(0)
                for z, image in measured.items()
            }
            for iterations in (100, 300):
                seconds, predict_with_hotopy = fit_with_hotopy(registered, iterations)
                print_row(
                    f"hotopy, {iterations} iterations", compute_held_out_error(predict_with_hotopy, held_out), seconds
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
