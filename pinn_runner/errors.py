"""Exceptions that the command line reports as one message, without a traceback."""


class RunnerError(Exception):
    """Base class of the exceptions whose message is written for the user."""


class InputError(RunnerError):
    """A setting, formula or file is invalid. Raised before training."""


class IncompatibleError(InputError):
    """The model does not support the problem. A sweep skips such a job instead of failing it."""


class UnusedKeyError(IncompatibleError):
    """`key` was specified, but would have no effect."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


class TrainingError(RunnerError):
    """Training started but produced no result."""


class SingularMatrixError(TrainingError):
    """A normal matrix has no Cholesky factor."""

    def __str__(self) -> str:
        return (
            "the fit's normal matrix is not positive definite: the data leave a parameter undetermined, or the fit has "
            "diverged. Check the equation's coefficients and the units of the data"
        )
