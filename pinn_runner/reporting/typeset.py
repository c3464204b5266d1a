"""Tables in Markdown and LaTeX. Text is escaped, except for the formulas between dollar signs in a `Heading`."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from pinn_runner.reporting.spread import Spread

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
LATEX_ESCAPES = {
    **{"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "×": r"$\times$", "−": "$-$", "–": "--"},
    **{"†": r"\dag{}", "±": r"$\pm$"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: rf"\{character}" for character in "&%$#_{}"},
}
SHRINK_TO_LINE_WIDTH = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


class Heading(str):
    r"""Text that may contain formulas between dollar signs. A literal dollar sign is \$."""


@dataclass(frozen=True)
class Number:
    """`center` and `spread`, which is "± SD" or "[Q1, Q3]", are multiplied by 10 to the power of `exponent`."""

    center: str
    spread: str = ""
    exponent: int | None = None
    is_bold: bool = False
    has_dagger: bool = False

    def format_mantissa(self) -> str:
        text = f"{self.center} {self.spread}".rstrip()
        return f"({text})" if self.exponent is not None and self.spread.startswith("±") else text


Cell = str | Number


@dataclass(frozen=True)
class TableLayout:
    caption: str
    header: list[list[str]]  # each column's heading, preceded by that of its group if it has one
    blocks: list[list[list[Cell]]]  # groups of rows of cells
    label_column_count: int  # the leading, left-aligned columns
    notes: list[str]
    command: str


def join_text(parts: Sequence[str], separator: str = " ") -> str:
    """Join `parts`, so that only the dollar signs of those that are headings delimit formulas."""
    if not any(isinstance(part, Heading) for part in parts):
        return separator.join(parts)
    return Heading(separator.join(part if isinstance(part, Heading) else part.replace("$", r"\$") for part in parts))


def select_format(values: Iterable[object]) -> str:
    """Return a common format specification that gives each of the `values` at least three significant digits."""
    magnitudes = [abs(value) for value in values if isinstance(value, int | float) and value and math.isfinite(value)]
    if all(magnitude.is_integer() for magnitude in magnitudes):
        return ".0f"
    is_fixed_point = max(0.1, max(magnitudes) / 1000) <= min(magnitudes)
    return f".{_count_decimals(min(magnitudes))}f" if is_fixed_point else ".2e"


def format_value(value: object, format_spec: str, spread: Spread | None = None, statistic: str = "median") -> Cell:
    """With `spread`, the number shares its power of ten with the quartiles, or for the mean with the deviation."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return str(value or "")
    center, _, exponent_text = format(value, format_spec if value else ".0f").partition("e")
    exponent = int(exponent_text) if exponent_text else None
    if spread is None or not spread.sd > 0:
        return Number(center, exponent=exponent)

    def format_bound(bound: float) -> str:
        """With the decimals of `center`, but at least one significant digit. Beside a mantissa, at most three."""
        bound /= 10.0 ** (exponent or 0)
        decimals = len(center.partition(".")[2])
        if exponent is not None:
            decimals = min(decimals, _count_decimals(bound))
        return f"{bound:.{max(decimals, _count_decimals(bound) - 2)}f}"

    if statistic == "mean":
        return Number(center, f"± {format_bound(spread.sd)}", exponent)
    return Number(center, f"[{format_bound(spread.q1)}, {format_bound(spread.q3)}]", exponent)


def format_setting(value: object) -> Cell:
    """Omit trailing zeros, which would make `value` look like a measurement."""
    return format_value(value, ".2e" if isinstance(value, float) and abs(value) < 0.01 else "g")


def format_ratio(value: object) -> str:
    """0.0284 is "35× smaller". A factor has two significant digits, or three if it is below 2."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return ""
    if value <= 0:
        return "opposite sign" if value else "0×"
    if (factor := max(value, 1 / value)) < 1.005:
        return "1.00×"
    text = f"{factor:.2f}" if factor < 2 else f"{factor:.1f}" if factor < 9.95 else f"{float(f'{factor:.2g}'):,.0f}"
    return f"{text}× {'larger' if value > 1 else 'smaller'}"


def _count_decimals(value: float) -> int:
    """Return the number of decimals that shows three significant digits of `value`."""
    return max(0, 2 - int(f"{value:.2e}".partition("e")[2] or 0))


def _escape_cell(cell: str, escape_text: Callable[[str], str], escape_formula: Callable[[str], str] = str) -> str:
    if not isinstance(cell, Heading):
        return escape_text(cell)
    parts = re.split(r"((?<!\\)\$.+?\$)", cell)
    return "".join(
        escape_formula(part) if index % 2 else escape_text(part.replace(r"\$", "$")) for index, part in enumerate(parts)
    )


def format_power_of_ten(exponent: int) -> str:
    return f"10{str(exponent).translate(SUPERSCRIPTS)}"


def format_markdown_cell(cell: Cell) -> str:
    if isinstance(cell, Number):
        text = cell.format_mantissa().replace("-", "−")
        text += "" if cell.exponent is None else f" × {format_power_of_ten(cell.exponent)}"
        return (f"**{text}**" if cell.is_bold else text) + (" †" if cell.has_dagger else "")
    # A vertical bar would end the cell, even inside a formula.
    return _escape_cell(
        cell,
        partial(re.sub, r"[\\|*$<`\[]|\b_|_\b", r"\\\g<0>"),
        partial(re.sub, r"\|(.*?)\|", r"\\lvert \1\\rvert"),
    )


def to_markdown(layout: TableLayout) -> str:
    header = [", ".join(map(format_markdown_cell, headings)) for headings in layout.header]
    alignments = ["---" if index < layout.label_column_count else "---:" for index in range(len(header))]
    body = [list(map(format_markdown_cell, row)) for block in layout.blocks for row in block]
    paragraphs = [
        f"## {format_markdown_cell(layout.caption)}",
        "\n".join(f"| {' | '.join(cells)} |" for cells in (header, alignments, *body)),
        " ".join(map(format_markdown_cell, layout.notes)),
        f"`{layout.command}`\n",
    ]
    return "\n\n".join(paragraphs)


def _escape_latex_character(character: str) -> str:
    """pdfLaTeX has Greek letters only in math mode, and has no commands for those that look like Latin letters."""
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if not greek or character in "ΑΒΕΖΗΙΚΜΝΟΡΤΧο":
        return LATEX_ESCAPES.get(character, character)
    name = greek[2].lower().replace("lamda", "lambda")
    return f"$\\{name if greek[1] == 'SMALL' else name.title()}$"


def _format_latex_cell(cell: Cell) -> str:
    if isinstance(cell, Number):
        text = cell.format_mantissa().replace(" ± ", r"\pm").replace(" [", r"\,[")
        text += "" if cell.exponent is None else rf"\times10^{{{cell.exponent}}}"
        return (rf"{{\boldmath${text}$}}" if cell.is_bold else f"${text}$") + (r"$^\dagger$" if cell.has_dagger else "")
    return _escape_cell(cell, lambda text: "".join(map(_escape_latex_character, text)))


def _format_latex_row(cells: Iterable[str]) -> str:
    """A leading [ or * is guarded with braces, or the preceding command would parse it as its argument."""
    row = " & ".join(cells) + r" \\"
    return "{}" + row if row.startswith(("[", "*")) else row


def _format_caption(sentences: Iterable[str], label: str) -> list[str]:
    return [
        rf"\caption{{{' '.join(map(_format_latex_cell, sentences))}}}",
        rf"\label{{{re.sub('[^A-Za-z0-9:]+', '-', label)}}}",
    ]


def to_latex_figure(stem: str, sentences: Iterable[str]) -> str:
    """Return a float that includes figures/`stem`.pdf, with `sentences` as its caption."""
    graphics = rf"{SHRINK_TO_LINE_WIDTH}{{\includegraphics{{figures/{stem}.pdf}}}}"
    graphics = rf"\resizebox{{!}}{{\ifdim\height>.7\textheight.7\textheight\else\height\fi}}{{{graphics}}}"
    lines = [r"\begin{figure}", r"\centering", graphics, *_format_caption(sentences, f"fig:{stem}"), r"\end{figure}"]
    return "\n".join([*lines, ""])


def to_latex(layout: TableLayout, label: str) -> str:
    group_cells, rules, first_column = [], "", 1
    for group, columns in itertools.groupby(headings[:-1] for headings in layout.header):
        span = len(list(columns))
        group_cells.append(rf"\multicolumn{{{span}}}{{c}}{{{''.join(map(_format_latex_cell, group))}}}")
        rules += rf"\cmidrule(lr){{{first_column}-{first_column + span - 1}}}" if group else ""
        first_column += span
    blocks = ("\n".join(_format_latex_row(map(_format_latex_cell, row)) for row in block) for block in layout.blocks)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        f"% {' '.join(layout.command.split())}",
        r"\begin{table}",
        r"\centering\small",
        *_format_caption([layout.caption + ".", *layout.notes], f"tab:{label}"),
        r"\smallskip",
        SHRINK_TO_LINE_WIDTH + "{%",
        rf"\begin{{tabular}}{{{('l' * layout.label_column_count).ljust(len(layout.header), 'r')}}}",
        r"\toprule",
        *([_format_latex_row(group_cells), rules] if rules else []),
        _format_latex_row(_format_latex_cell(headings[-1]) for headings in layout.header),
        r"\midrule",
        ("\n\\addlinespace\n" if max(map(len, layout.blocks)) > 1 else "\n").join(blocks),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])
