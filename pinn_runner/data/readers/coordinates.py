"""Mapping of a file's coordinates to the axes of the equation and the dimensions of the array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from math import isclose, log10

import numpy as np

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.headers import AXIS_NAMES, parse_header
from pinn_runner.data.readers.images import Image
from pinn_runner.data.readers.roles import Roles
from pinn_runner.data.readers.samples import Samples
from pinn_runner.data.readers.variable import Variable, format_shape, format_variables
from pinn_runner.errors import InputError
from pinn_runner.numerics.grids import Domain

Axes = tuple[str, ...]
IMAGE_METADATA = "the image metadata"
SPACING_RTOL = 5e-3  # the rounding error of a spacing typed with three significant digits


def match_axis(name: str | None, axes: Axes) -> str | None:
    """Return the axis for `name`. A y, z or t that is not in `axes` maps to the evolution axis."""
    return name if name in (*axes, "shot") else axes[-1] if name in ("y", "z", "t") else None


def require_axis(key: str, name: str, axes: Axes) -> str:
    if (axis := match_axis(name, axes)) is None:
        raise InputError(f"{key} matches no axis: the axes are {', '.join(axes)}.")
    return axis


def get_axis_settings(config: DataConfig, setting: str) -> list[tuple[str, str, np.ndarray]]:
    """Return (key, axis name, value) for each entry of `data.<setting>`: `extent`, `spacing` or `crop`."""
    configured = {name: value for name, value in vars(getattr(config, setting)).items() if value is not None}
    for name, value in configured.items():
        is_valid = value > 0 if setting == "spacing" else len(value) == 2 and value[0] != value[1]
        if not (is_valid and np.isfinite(value).all()):
            form = "a positive number" if setting == "spacing" else "two different numbers [FIRST,LAST]"
            raise InputError(f"data.{setting}.{name} must be {form}, not {value}.")
    return [(f"data.{setting}.{name}", name, np.array(value, float)) for name, value in configured.items()]


def assign_coordinates(
    field: Samples,
    roles: Roles,
    config: DataConfig,
    axes: Axes | None,
    domain: Domain | None,
    path_coordinates: dict[str, float],
) -> Samples:
    """Return `field` with coordinates. `path_coordinates` holds those parsed from the file name."""
    source, shape, allows_indices = field.source, field.source.shape, axes is None
    by_role = _find_coordinate_variables(roles, shape, path_coordinates)
    dimension_roles = (parse_header(name).role for name in config.axes or source.dimensions)
    present_roles = {*dimension_roles, *by_role, *path_coordinates}
    rank = len(shape) + len(path_coordinates.keys() - {"shot"})
    has_shots = "shot" in by_role or ("shot" in present_roles - {*path_coordinates} and rank > len(axes or "xy"))
    axes = axes or _infer_axes(present_roles, rank - 1 if has_shots else rank, len(shape) == 1, config)
    file_coordinates = _map_to_axes(by_role, axes, roles, shape)
    origins: dict[str, Variable | str] = {**file_coordinates}
    values = {
        axis: variable.get_real_values(f"the coordinate {axis}", source) for axis, variable in file_coordinates.items()
    }

    def register_origin(key: str, name: str) -> str:
        if origins.setdefault(axis := require_axis(key, name, axes), key) != key:
            raise InputError(f"{axis} is already given by {origins[axis]}. Remove {key}.")
        return axis

    values |= {
        register_origin(f"{{{name}}} in data.path", name): np.full([1] * len(shape), number)
        for name, number in path_coordinates.items()
    }
    array_axes = tuple(
        axis for axis in ((*axes, "shot") if has_shots else axes) if axis in file_coordinates or axis not in values
    )
    extents = {
        register_origin(key, name): (extent[0], extent[1]) for key, name, extent in get_axis_settings(config, "extent")
    }
    steps = {register_origin(key, name): float(step) for key, name, step in get_axis_settings(config, "spacing")}
    extents |= {
        register_origin("the benchmark", axis): extent for axis, extent in (domain or {}).items() if axis not in origins
    }

    order: Axes = ()
    calibration: dict[str, tuple[float, str]] = {}
    if missing := [axis for axis in array_axes if axis not in file_coordinates or values[axis].shape != shape]:
        if len(shape) == 1 < len(array_axes) and missing[0] not in file_coordinates:
            raise roles.create_error(f"found no coordinate {missing[0]}. Name it with data.keys.{missing[0]}=NAME.")
        if len(shape) != len(array_axes):
            raise roles.create_error(
                f"the field is {format_shape(shape)}, but the expected axes are {', '.join(array_axes)}."
            )
        orders = _find_axis_orders(source, file_coordinates, config, axes, array_axes)
        if len(orders) > 1 and not file_coordinates and not has_shots and (domain or allows_indices):
            orders = [array_axes[::-1] if domain else array_axes]
        if isinstance(source, Image) and len(orders) == 1:
            calibration = source.get_calibration(orders[0], has_equation=not allows_indices)
        missing_axes = [axis for axis in axes if axis not in origins | calibration and not allows_indices]
        order = _require_unique_order(shape, orders, missing_axes)
    elif config.axes and len(shape) == 1:
        raise InputError("every sample has its own coordinates, so data.axes does not apply. Remove data.axes.")
    units = {axis: v.header.unit for axis, v in file_coordinates.items() if v.header.unit and axis != "shot"}
    for axis in calibration.keys() - origins.keys():
        (steps[axis], units[axis]), origins[axis] = calibration[axis], IMAGE_METADATA
    for axis, length in zip(order, shape, strict=False):
        origins.setdefault(axis, "the array's indices")
        axis_values = (
            np.linspace(*extents[axis], length) if axis in extents else np.arange(length) * steps.get(axis, 1.0)
        )
        if values.setdefault(axis, axis_values).ndim == 1:
            values[axis] = values[axis].reshape([-1 if other == axis else 1 for other in order])
    coordinates = {axis: values[axis] for axis in ("shot", *axes) if axis in values}
    unused = tuple(v.name for v in roles.variables if v not in (*field.sources, *file_coordinates.values()))
    notes = tuple(_compare_spacing(calibration, coordinates, origins))
    return replace(
        field, coordinates=coordinates, origins=origins, order=order, unused=unused, units=units, notes=notes
    )


def _compare_spacing(
    calibration: dict[str, tuple[float, str]], coordinates: dict[str, np.ndarray], origins: dict[str, Variable | str]
) -> Iterator[str]:
    """Yield a note for each axis whose configured spacing differs from that in the image's metadata."""
    for axis, (stored_step, unit) in calibration.items():
        step = abs(np.diff(coordinates[axis].ravel())[0])
        if isclose(step, stored_step, rel_tol=SPACING_RTOL):
            continue
        note = f"{origins[axis]} gives a spacing of {step:g}, but {IMAGE_METADATA} gives {stored_step:g} {unit}"
        # A ratio that is a power of 1000 is a change of unit, which the other axes would not follow.
        is_unit_change = isclose(step / stored_step, 1000 ** round(log10(step / stored_step) / 3), rel_tol=SPACING_RTOL)
        others = [a for a in calibration if origins[a] == IMAGE_METADATA and calibration[a][1] == unit]
        if is_unit_change and others:
            raise InputError(f"{note}, so the axes would differ in unit. Set data.spacing.{others[0]} too.")
        yield f"{note}; using {step:g}"


def _find_coordinate_variables(
    roles: Roles, shape: tuple[int, ...], path_coordinates: dict[str, float]
) -> dict[str, Variable]:
    by_role = {}
    for role in (*AXIS_NAMES, "shot"):
        candidates = roles.get_candidates(role)
        # Without a compatible candidate the others are kept, so that they are reported, not replaced by indices.
        compatible = [v for v in candidates if v.shape == shape or (len(v.shape) == 1 and v.shape[0] in shape)]
        if variable := roles.find_variable(role, compatible or ([] if role == "shot" else candidates)):
            by_role[role] = variable
    # A constant column, such as the y of a line scan, is not an axis; nor is a shot that the file's name repeats.
    required_roles = {"shot"} - path_coordinates.keys()
    varying = {
        role: v for role, v in by_role.items() if len(shape) > 1 or role in required_roles or _is_varying(v.values)
    }
    return varying if len({*varying, *path_coordinates} - {"shot"}) >= 2 else by_role


def _is_varying(values: np.ndarray) -> bool:
    present = values[values == values]  # NaN is the one value that differs from itself
    return bool((present != present[:1]).any())


def _infer_axes(present_roles: set[str | None], dimensions: int, is_table: bool, config: DataConfig) -> Axes:
    """Infer the axes of a file that is read without an equation."""
    has_evolution_axis = bool({"t", "z"} & present_roles)
    if dimensions > 2 or (is_table and has_evolution_axis and "y" in present_roles):
        return "x", "y", "t"
    is_configured = any(setting.t or setting.z for setting in (config.extent, config.spacing))
    return ("x", "t") if has_evolution_axis or (is_configured and "y" not in present_roles) else ("x", "y")


def _map_to_axes(by_role: dict[str, Variable], axes: Axes, roles: Roles, shape: tuple[int, ...]) -> dict[str, Variable]:
    """Map by `data.keys` first, then by name. Reject a per-sample coordinate that maps to no axis."""
    file_coordinates: dict[str, Variable] = {}
    for axis in (*axes, "shot"):
        competing_roles = [role for role in by_role if match_axis(role, axes) == axis]
        competing_roles = (
            [role for role in competing_roles if role in roles.configured]
            or [role for role in competing_roles if role == axis]
            or competing_roles
        )
        if variable := roles.require_unique(axis, [by_role[role] for role in competing_roles]):
            file_coordinates[axis] = variable
    for role, variable in by_role.items():
        is_dropped = variable.shape == shape and axes[-1] not in roles.configured
        if variable not in file_coordinates.values() and (role in roles.configured or is_dropped):
            hint = (
                f"Remove data.keys.{role}" if role in roles.configured else f"To ignore it, set data.keys.{role}=none"
            )
            raise InputError(f"{variable} is a coordinate too, but the expected axes are {', '.join(axes)}. {hint}.")
    return file_coordinates


def _find_axis_orders(
    field: Variable, file_coordinates: dict[str, Variable], config: DataConfig, axes: Axes, array_axes: Axes
) -> list[Axes]:
    """Return the axis orders consistent with the coordinate lengths, the dimension names and `data.axes`."""
    shape = field.shape
    shapes = {axis: variable.get_real_values(axis, field).shape for axis, variable in file_coordinates.items()}
    orders = [
        o for o in permutations(array_axes) if all(shapes[a] in (shape, (shape[o.index(a)],)) for a in file_coordinates)
    ]
    if not orders:
        variables = format_variables(list(file_coordinates.values()))
        raise InputError(f"the coordinates {variables} do not match the field's shape, {format_shape(shape)}.")
    by_name = {
        name: axis for axis, v in file_coordinates.items() if len(v.shape) == 1 for name in (v.name, *v.dimensions)
    }

    def resolve_order(names: Sequence[str]) -> tuple[str | None, ...]:
        return tuple(by_name.get(name) or match_axis(parse_header(name).role, axes) for name in names)

    dimensions = resolve_order(field.dimensions)
    orders = [o for o in orders if all(d in (None, axis) for d, axis in zip(dimensions, o, strict=False))] or orders
    if config.axes is None:
        return orders
    # The equation's axis names take precedence: with data.keys.x=t, the t in data.axes is still the equation's.
    names = [name for name in config.axes if name != "shot" or name in array_axes]
    configured = tuple(names) if set(names) == set(array_axes) else resolve_order(names)
    if matching := [order for order in orders if order == configured]:
        return matching
    raise InputError(
        f"{_format_axis_orders(config.axes)} does not match this {format_shape(shape)} field. "
        f"Use {_format_axis_orders(*orders)}."
    )


def _format_axis_orders(*orders: Sequence[str]) -> str:
    return " or ".join(f"data.axes=[{','.join(order)}]" for order in orders)


def _require_unique_order(shape: tuple[int, ...], orders: list[Axes], missing_axes: list[str]) -> Axes:
    if len(orders) == 1 and not missing_axes:
        return orders[0]
    problems = (
        {"has an ambiguous axis order": f"{_format_axis_orders(*orders)} (rows first)"} if len(orders) > 1 else {}
    )
    if missing_axes:
        keys = (
            " ".join(map(key.format, missing_axes)) for key in ("data.spacing.{}=STEP", "data.extent.{}=[FIRST,LAST]")
        )
        problems[f"has no coordinates for {', '.join(missing_axes)}"] = " or ".join(keys)
    raise InputError(
        f"the {format_shape(shape)} field {' and '.join(problems)}. Add {', and '.join(problems.values())}."
    )
