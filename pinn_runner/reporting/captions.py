"""The sentences of a caption. They describe the saved runs, not the settings that were requested."""

from collections.abc import Iterator

from pinn_runner.reporting.tables import Table
from pinn_runner.reporting.typeset import join_text
from pinn_runner.reporting.variants import Variant, join_shortening_notes, list_varying_keys

SIZE_NOTE = "The size is the number of parameters (layers × width)."


def format_title(table: Table, title: str) -> str:
    recipes = {variant.config.recipe.name for variant in table.variants}
    return f"{title}, with the {table.recipe} recipe" if len(recipes) == 1 else title


def describe_training(table: Table, variants: list[Variant]) -> Iterator[str]:
    if shortening_notes := join_shortening_notes(variants):
        yield f"SHORTENED, not a full reproduction: {shortening_notes}."
    if trained := [variant for variant in variants if variant.optimizers]:
        yield join_text(["Trained with ", _format_optimizers(table, trained), "."], "")
        if not shortening_notes:
            yield from _describe_budget(trained)
    unlisted = ("seed=", "device", *([] if shortening_notes or not trained else ["recipe.seconds="]))
    if overrides := [override for override in table.overrides if not override.startswith(unlisted)]:
        yield f"With {', '.join(overrides)}."


def _describe_budget(variants: list[Variant]) -> Iterator[str]:
    """Yield the time limit and the epoch count, where all runs have the same."""
    time_limits = {variant.config.recipe.seconds for variant in variants}
    if len(time_limits) == 1 and (seconds := time_limits.pop()):
        # The limit is checked between steps, so a slow step exceeds it.
        longest = max(value for variant in variants for value in variant.list_values("seconds"))
        yield f"Each run has a time limit of {seconds:g} s; the longest took {longest:.1f} s."
    if len(epochs := {count for variant in variants for count in variant.list_values("epochs")}) == 1:
        yield f"Each run took {epochs.pop()} epochs."


def _format_optimizers(table: Table, variants: list[Variant]) -> str:
    """Name each optimizer with the labels of the variants that used it, unless those labels are its name."""
    if len({variant.optimizers for variant in variants}) == 1:
        return variants[0].optimizers
    keys = list_varying_keys(variants)
    for key in keys:
        if len({(v.labels[key], v.optimizers) for v in variants}) == len({v.labels[key] for v in variants}):
            keys = [key]  # it alone determines the optimizer
            break
    labels: dict[str, list[str]] = {}
    has_named_optimizers = False
    for variant in variants:
        label = table.format_variant(variant, keys, " ")
        if label.lower() == variant.optimizers.lower():
            has_named_optimizers = True
        elif label not in labels.setdefault(variant.optimizers, []):
            labels[variant.optimizers].append(label)
    if has_named_optimizers and len(labels) <= 1:
        return f"{next(iter(labels))}, unless another optimizer is named" if labels else "the optimizers named"
    parts = [join_text([name, " (", join_text(texts, ", "), ")"], "") for name, texts in labels.items()]
    return join_text([*parts, *(["otherwise the optimizer named"] if has_named_optimizers else [])], "; ")


def describe_seeds(variants: list[Variant], median: str, mean: str = "", statistic: str = "median") -> str:
    """`median` and `mean` describe what each `statistic` shows."""
    counts = sorted({len(variant.records) + variant.failed_count for variant in variants})
    if counts == [1]:
        return "One seed."
    count = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    return f"{mean if statistic == 'mean' else median} over {count} seeds."


def describe_failures(table: Table, variants: list[Variant], marker: str = "") -> Iterator[str]:
    failures = [
        join_text(
            [f"{v.failed_count} of {v.failed_count + len(v.records)}", table.format_variant(v, v.labels)], " for "
        )
        for v in variants
        if v.failed_count
    ]
    if failures:
        text = join_text(failures, "; ") if variants[0].labels else failures[0].removesuffix(" for ")
        yield join_text([f"{marker}Failed runs are excluded: ", text, "."], "")
    if table.omitted_settings:
        yield f"Every run failed for {'; '.join(table.omitted_settings)}."


def describe_hardware(variants: list[Variant]) -> Iterator[str]:
    machines = (record.info["hardware"] for variant in variants for record in variant.records)
    texts = [
        "{cpu}, {threads} of {cores} cores".format(**machine)
        + ("" if machine["device"] == "cpu" else f", on {machine['device']}")
        for machine in machines
    ]
    if texts:
        yield f"Hardware: {'; '.join(dict.fromkeys(texts))}."
