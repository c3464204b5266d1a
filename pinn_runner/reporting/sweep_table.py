"""A sweep as a table for a manuscript: a row for each setting, with the metrics that its runs have."""

from dataclasses import replace

from pinn_runner.reporting.ranking import UnknownMetricError
from pinn_runner.reporting.seeds import ERROR_METRICS
from pinn_runner.reporting.tables import Table, TableDefinition
from pinn_runner.reporting.variants import Variant, group_by_problem, list_method_keys

# The papers' headings assume their own equations and axes.
HEADINGS = {
    **{"equation=cqnlse": "Cubic–quintic NLSE", "equation=log_nlse": "Logarithmic NLSE", "parameters": "Parameters"},
    "loss_total": "Total loss",
    "v_re_rel_l2": [r"Relative $\ell_2$ error", "Re $V$"],
    "v_im_rel_l2": [r"Relative $\ell_2$ error", "Im $V$"],
    "growth_rate": "Growth rate",
    "v_re_linf": ["Maximum error", "Re $V$"],
    "v_im_linf": ["Maximum error", "Im $V$"],
    "u_linf": ["Maximum error", "$u$"],
}
NO_TRUTH_METRICS = ("held_out_rel_l2", "error_estimate", "chi2_reduced", "log_evidence")
# More curves in a panel cannot be distinguished, and more rows of panels do not fit on a page.
MAX_OVERLAID_METHODS, MAX_OVERLAID_PROBLEMS = 12, 6


def build_sweep_table(
    variants: list[Variant], overrides: list[str], statistic: str, columns: list[str] | None, objective: str | None
) -> Table:
    """Without `columns`, the table has the main errors, any `objective`, the fitted coefficients and the cost."""
    problems = group_by_problem(variants)
    method_keys = list_method_keys(variants)
    keys = sorted(variants[0].labels, key=method_keys.__contains__)
    variants = [replace(v, labels={key: v.labels[key] for key in keys}) for problem in problems for v in problem]

    def select_present(*names: str | None) -> list[str]:
        return [name for name in dict.fromkeys(names) if name and any(v.list_values(name) for v in variants)]

    fields = {f"{field}_rel_l2": field for variant in variants for field in variant.records[0].field_names}
    errors = select_present(*(name for name in ERROR_METRICS if name not in NO_TRUTH_METRICS), *fields)
    field_headings = {column: [r"Relative $\ell_2$ error", f"${field}$"] for column, field in fields.items()}
    errors = errors or select_present(*NO_TRUTH_METRICS)
    coefficients = {f"coefficient_{name}": name for v in variants for name in v.config.equation.unknown}
    for column in columns or []:
        if not select_present(column):
            metrics = select_present(*(name for variant in variants for name in variant.records[0].metrics))
            raise UnknownMetricError(column, metrics)
    figures: dict[str, dict[str, object]] = {}
    if any(len(variant.records) + variant.failed_count > 1 for variant in variants):
        figures["comparison"] = {"title": "Errors and cost", "dots": [*errors, "seconds", "parameters"]}
    if max(map(len, problems)) <= MAX_OVERLAID_METHODS and len(problems) <= MAX_OVERLAID_PROBLEMS:
        figures["convergence"] = {"title": "Convergence", "convergence": _select_history_columns(variants)}
        figures["overlay"] = {"title": "Solutions", "overlay": True}
    definition = TableDefinition(
        title="Errors and cost",
        columns=columns or select_present(*errors, objective, *coefficients, "growth_rate", "parameters", "seconds"),
        figures=figures,
        headings=HEADINGS | field_headings | {column: ["Coefficient", name] for column, name in coefficients.items()},
        statistic=statistic,
    )
    table = Table("sweep", definition, variants, overrides)
    subject = _format_subject(table)
    definition.title += subject
    for figure in figures.values():
        figure["title"] = f"{figure['title']}{subject}"
    return table


def _select_history_columns(variants: list[Variant]) -> list[str]:
    """The errors that were recorded during training, or without a ground truth the loss."""
    recorded = {column for variant in variants for column in variant.records[0].history}
    fields = [f"{field}_rel_l2" for variant in variants for field in variant.records[0].field_names]
    return [column for column in dict.fromkeys(["v_rel_l2", *fields]) if column in recorded] or ["loss_total"]


def _format_subject(table: Table) -> str:
    """The model, the equation and the noise, where all rows have the same."""
    metrics = [record.metrics for variant in table.variants for record in variant.records]
    common = {key: metrics[0][key] for key in ("model", "equation", "noise") if len({m[key] for m in metrics}) == 1}
    parts = []
    if "model" in common and "model" not in table.variants[0].labels:
        parts.append(table.get_heading(f"model={common['model']}", str(common["model"]))[-1])
    if common.get("equation", "none") not in ("none", "custom"):
        parts.append(table.format_label("equation", common["equation"]))
    if common.get("noise"):
        parts.append(f"{table.format_label('noise', common['noise'])} noise")
    return f" ({', '.join(parts)})" if parts else ""
