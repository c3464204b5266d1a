import pytest

from pinn_runner.reporting import typeset
from pinn_runner.reporting.spread import compute_spread


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([20000, 860, None], ["20000", "860", ""]),
        ([0.9747, 3.1, 0], ["0.975", "3.100", "0"]),
        ([12.34, 531], ["12.3", "531.0"]),
        ([0.0123, -0.00283, 4.0], ["1.23 × 10⁻²", "−2.83 × 10⁻³", "4.00 × 10⁰"]),
    ],
)
def test_a_column_has_one_format(values, expected):
    format_spec = typeset.select_format(values)
    assert [typeset.format_markdown_cell(typeset.format_value(value, format_spec)) for value in values] == expected


@pytest.mark.parametrize(
    ("values", "statistic", "expected"),
    [
        ([1e-3, 2e-3, 3e-3], "mean", "(2.00 ± 1.00) × 10⁻³"),
        ([1e-6, 2e-3, 3e-1], "median", "2.00 [1.00, 151] × 10⁻³"),
        ([1e-6, 1e-6, 2e-3, 2e-3, 2e-3], "median", "2.00 [0.001, 2.00] × 10⁻³"),
        ([-1.5, -1.5002], "mean", "−1.50 ± 0.0001"),
        ([860, 860], "mean", "860"),
        ([0.5], "median", "0.500"),
    ],
)
def test_a_spread_shares_the_power_of_ten_of_its_center(values, statistic, expected):
    center = (spread := compute_spread(values)).get_center(statistic)
    cell = typeset.format_value(center, typeset.select_format([center]), spread, statistic)
    assert typeset.format_markdown_cell(cell) == expected


def test_a_ratio_is_a_factor_above_one_with_its_direction():
    expected = {0.0284: "35× smaller", 3699: "3,700× larger", 0.952: "1.05× smaller", 9.99: "10× larger"}
    expected |= {1.001: "1.00×", -2: "opposite sign", 0: "0×", None: ""}
    assert {ratio: typeset.format_ratio(ratio) for ratio in expected} == expected


def test_user_text_stays_literal_when_it_is_joined_with_a_formula():
    text = typeset.join_text(["$a_b$", typeset.Heading("$x_1$"), "$"])
    latex = typeset.to_latex(typeset.TableLayout("", [[text]], [[["1"]]], 1, [], ""), "")
    assert r"\$a\_b\$ $x_1$ \$ \\" in latex


def test_user_text_is_escaped_and_formulas_in_headings_are_preserved():
    row = [r"[β] $a_b$ | 5% \input", "1"]
    layout = typeset.TableLayout("A & B", [["key"], [typeset.Heading("Mean $|u|$ in %")]], [[row]], 1, [], "a\nb")
    latex, markdown = typeset.to_latex(layout, "a_b"), typeset.to_markdown(layout)
    assert r"{}[$\beta$] \$a\_b\$ $|$ 5\% \textbackslash{}input & 1 \\" in latex
    assert r"Mean $|u|$ in \%" in latex and r"\caption{A \& B.}" in latex and "% a b\n" in latex
    assert r"| \[β] \$a_b\$ \| 5% \\input | 1 |" in markdown and r"Mean $\lvert u\rvert$ in %" in markdown
