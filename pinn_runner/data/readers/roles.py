"""Assignment of variables to roles, from `data.keys` or else from their names."""

from pinn_runner.config.schema import DataConfig
from pinn_runner.data.readers.headers import ROLE_TOKENS, parse_header
from pinn_runner.data.readers.variable import Variable, format_variables
from pinn_runner.errors import InputError

PHASE_KEYS = ("phase", "phase_rad", "phase_deg")
POLAR_PARTS = ("amplitude", "intensity", "phase")
VALID_KEYS = (*ROLE_TOKENS, *PHASE_KEYS[1:])


def get_configured_keys(config: DataConfig) -> dict[str, str]:
    return {role.lower(): str(name) for role, name in config.keys.items()}


def matches_key(name: str, key: str) -> bool:
    """Whether `key` matches `name`, ignoring case. `key` may omit the group prefix and the unit."""
    aliases = name, name.rpartition("/")[2], parse_header(name).quantity, name.partition("(")[0].strip()
    return key.casefold().strip(" /") in map(str.casefold, aliases)


class Roles:
    """A file's variables, looked up by role. The key `none` disables a role."""

    def __init__(self, variables: list[Variable], keys: dict[str, str]) -> None:
        self.variables = variables
        if unknown := [role for role in keys if role not in VALID_KEYS]:
            raise self.create_error(f"data.keys.{unknown[0]} is not a role. The roles are {', '.join(VALID_KEYS)}.")
        self.disabled = {role for role, name in keys.items() if name.lower() == "none"}
        self.configured = {
            role: self._find_by_key(role, name) for role, name in keys.items() if role not in self.disabled
        }
        if len(set(self.configured.values())) < len(self.configured):
            raise self.create_error("data.keys assigns one variable to two roles.")
        self.unassigned = [v for v in variables if v.shape and 0 not in v.shape and v not in self.configured.values()]

    def create_error(self, message: str) -> InputError:
        return InputError(f"{message} The file has {format_variables(self.variables)}.")

    def _find_by_key(self, role: str, name: str) -> Variable:
        matches = [v for v in self.variables if v.name == name]
        matches = matches or [v for v in self.variables if matches_key(v.name, name)]
        if len(matches) != 1:
            raise self.create_error(f"data.keys.{role}={name} matches {'several names' if matches else 'nothing'}.")
        if not matches[0].is_numeric and role != "shot":
            raise self.create_error(f"data.keys.{role}={name} is not a numeric array.")
        return matches[0]

    def get_candidates(self, role: str) -> list[Variable]:
        if role in self.configured or role in self.disabled:
            return [self.configured[role]] if role in self.configured else []
        return [v for v in self.unassigned if v.header.role == role and (v.is_numeric or role == "shot")]

    def find_variable(self, role: str, subset: list[Variable] | None = None) -> Variable | None:
        """Return the highest-rank candidate for `role`, so that a vector never shadows a field or a meshgrid."""
        candidates = self.get_candidates(role) if subset is None else subset
        max_rank = max((len(v.shape) for v in candidates), default=0)
        return self.require_unique(role, [v for v in candidates if len(v.shape) == max_rank])

    def require_unique(self, role: str, candidates: list[Variable]) -> Variable | None:
        if len(candidates) > 1:
            raise InputError(
                f"{format_variables(candidates)} could each be {role}. Choose one with data.keys.{role}=NAME."
            )
        return candidates[0] if candidates else None

    def find_unnamed(self) -> Variable | None:
        """Return the only matrix (in a table, the only column) whose name has no role."""
        is_table = all(len(v.shape) < 2 for v in self.variables)
        candidates = [v for v in self.unassigned if v.is_numeric and (is_table or len(v.shape) > 1)]
        candidates = [v for v in candidates if not v.header.role and v.header.partial_role not in POLAR_PARTS]
        return candidates[0] if len(candidates) == 1 else None
