from functools import partial

import numpy as np
import pytest
from cli_support import create_fake_run
from matplotlib.figure import Figure
from PIL import Image

from pinn_runner.cli.compose import compose_config
from pinn_runner.reporting import canvas, panels
from pinn_runner.reporting.figures import build_fit_panels, draw_run
from pinn_runner.reporting.summary import format_summary
from pinn_runner.storage.records import Record, write_arrays, write_csv, write_json


def create_axes():
    return Figure().add_subplot()


def create_forward_run(directory, axes="xt", truth=True):
    record = create_fake_run(compose_config(["recipe=paper"]), directory, axes=axes)
    write_arrays(directory / "reference.npz", {"u_true": record.reference["u_true"]} if truth else {})
    write_csv(directory / "metrics.csv", [record.metrics | {"recipe": "standard", "error_estimate": 0.02}])
    history = ({"epoch": n, "loss_pde": 1 / n, "weight_pde": n, "u_rel_l2": n % 2 or None} for n in (1, 2, 3))
    write_csv(directory / "history.csv", history)
    write_json(directory / "run.json", record.info | {"problem": "forward"})
    return Record(directory)


@pytest.mark.parametrize(
    ("equation", "options", "names"),
    [
        ("cqnlse", {}, {"potential", "field", "loss"}),
        ("cqnlse", {"truth": False, "gridded": False}, {"potential", "field", "loss"}),
        ("line_rogue_wave", {"axes": "xyt"}, {"field", "error", "residual", "loss"}),
        ("none", {"truth": False, "gridded": False}, {"field", "error", "residual", "loss"}),
        ("cqnlse", {"axes": "xyz"}, {"potential", "field", "loss"}),
    ],
)
def test_every_kind_of_run_is_drawn_as_png_and_pdf(tmp_path, equation, options, names):
    draw_run(create_fake_run(compose_config([f"equation={equation}"]), tmp_path, **options))
    file_names = {path.name for path in (tmp_path / "figures").iterdir()}
    assert file_names == {f"{name}.{suffix}" for name in names for suffix in ("png", "pdf")}


@pytest.mark.parametrize(
    ("axes", "truth", "names"), [("xt", True, {"field", "error", "loss"}), ("xyt", False, {"field", "loss"})]
)
def test_a_forward_run_is_drawn_at_300_dpi_without_type_3_fonts(tmp_path, axes, truth, names):
    draw_run(create_forward_run(tmp_path, axes, truth))
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == names
    pdf = (tmp_path / "figures/field.pdf").read_bytes()
    assert b"/CIDFontType2" in pdf and b"/Type3" not in pdf
    with Image.open(tmp_path / "figures/field.png") as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_the_summary_of_a_forward_run_has_its_estimate_and_stop_reason(tmp_path):
    text = " ".join(format_summary(create_forward_run(tmp_path)).split())
    for part in ("estimated error u 2.00e-02", "maximum error u 1.00e-02", "loss PDE", "adam after 3 epochs"):
        assert part in text


def test_panels_are_lettered_and_a_color_bar_has_its_quantity_and_power_of_ten(tmp_path):
    record = create_fake_run(compose_config([]), tmp_path)
    draw_image = partial(panels.draw_image, record=record, values=3e-5 * abs(record.field["u"]), quantity="|u|")
    figure = canvas.create_figure(canvas.FigureSpec([draw_image, partial(draw_image, title="True")], 2))
    assert [axes.get_title("left") for axes in figure.axes] == ["(a)", "(b) True"] and not figure.get_suptitle()
    colorbar_axis = figure.axes[0].collections[0].colorbar.ax.yaxis
    assert colorbar_axis.get_label_text() == "|u| (× 10⁻⁵)" and colorbar_axis.get_major_formatter()(2e-5) == "2"


def test_a_label_of_the_users_is_in_the_legend_and_is_not_mathtext():
    def draw_panel(axes):
        for label in "_net", r"$\unknown$":
            axes.plot([0, 1], label=canvas.escape_mathtext(label))

    (legend,) = canvas.create_figure(canvas.FigureSpec([draw_panel], 1)).legends
    assert [text.get_text().strip() for text in legend.get_texts()] == ["_net", r"\$\unknown\$"]


def test_x_is_horizontal_in_an_image(tmp_path):
    record, axes = create_fake_run(compose_config(["equation=rogue_wave"]), tmp_path), create_axes()
    panels.draw_image(axes, record, abs(record.field["u"]), "")
    mesh = axes.collections[0]
    peak = np.unravel_index(mesh.get_array().argmax(), mesh.get_array().shape)
    assert mesh.get_coordinates()[peak][0] == pytest.approx(0.5, abs=0.06)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x (µm)", "y")


def test_axes_have_the_records_names_order_and_units(tmp_path):
    record, image, curve = create_fake_run(compose_config([]), tmp_path, axes="tz"), create_axes(), create_axes()
    panels.draw_image(image, record, abs(record.field["u"]), "")
    panels.draw_potential(curve, record, "re")
    assert (image.get_xlabel(), image.get_ylabel(), curve.get_xlabel()) == ("t (µm)", "z", "t (µm)")


def test_a_wide_credible_interval_is_clipped_to_the_range_of_the_curve(tmp_path):
    axes = create_axes()
    panels.draw_potential(axes, create_fake_run(compose_config([]), tmp_path, truth=False), "re")
    low, high = axes.get_ylim()
    assert -0.5 < low < 0 and 1 < high < 1.5
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (low, high)


def test_the_summary_lists_errors_coefficients_noise_and_warnings(tmp_path):
    record = create_fake_run(compose_config(["equation.unknown=[alpha]"]), tmp_path)
    fitted = {"coefficient_alpha": 1.002, "coefficient_alpha_std": 0.003, "noise_estimate": 0.05}
    write_csv(tmp_path / "metrics.csv", [record.metrics | fitted])
    write_json(tmp_path / "run.json", record.info | {"warnings": ["alpha and Re V cannot be told apart"]})
    text = format_summary(Record(tmp_path))
    for part in ("Re V 1.00e-02", "1.002 ± 0.003", "0.05", "cannot be told apart", str(tmp_path)):
        assert part in text


def test_the_summary_is_short_and_notes_a_fit_that_did_not_denoise(tmp_path):
    record = create_fake_run(compose_config(["equation=none", "recipe=paper"]), tmp_path)
    metrics = {"input_amplitude_mse": 1e-3, "blur": 0.25, "blur_std": 0.01, "chi2_reduced": 1.02, "log_evidence": -7.0}
    write_csv(tmp_path / "metrics.csv", [record.metrics | metrics])
    stages = [{"name": f"stage {n}", "epochs": 1, "stopped": "converged"} for n in range(50)]
    write_json(tmp_path / "run.json", record.info | {"stages": stages})
    assert "equals the input" not in format_summary(Record(tmp_path))
    write_arrays(tmp_path / "reference.npz", {"u_observed": record.field["u"]})
    text = format_summary(Record(tmp_path))
    assert text.count("\n") < 15
    for part in ("0.25 ± 0.01", "1.020", "-7.0", "stage 49", "no better than its noisy input", "equals the input"):
        assert part in text


@pytest.mark.parametrize("equation", ["cqnlse", "line_rogue_wave"])
def test_a_stack_of_intensities_is_drawn_with_its_outliers_at_equal_aspect(tmp_path, equation):
    record = create_fake_run(compose_config([f"equation={equation}"]), tmp_path, axes="xyz", truth=False)
    intensity, outliers = abs(record.field["u"]) ** 2, np.zeros((21, 13, 5), bool)
    outliers[20, 0, 0] = True
    arrays = dict.fromkeys(["measured", "predicted", "whitened"], intensity) | {"outliers": outliers}
    write_arrays(tmp_path / "reference.npz", arrays | {f"measured_{axis}": x for axis, x in record.grid.items()})
    write_json(tmp_path / "run.json", record.info | {"units": {}})
    draw_run(record := Record(tmp_path))
    list(build_fit_panels(record))[2](axes := create_axes())
    assert axes.lines[0].get_xydata().tolist() == [[1, -1]] and axes.get_aspect() == 1
