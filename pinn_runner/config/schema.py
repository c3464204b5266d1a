"""Every setting and its type. `None` leaves a value to the recipe: published for `paper`, from the data for `fast`."""

from dataclasses import dataclass, field
from typing import Any, cast

DATA_PATH_KEYS = ("data.path", "data.imag_path", "data.flat", "data.dark")
FIELD_FORMULA_KEYS = ("residual", "solution", "initial", "boundary_values")  # of `equation`

# A formula, a mapping from each field's name to its formula, or `None`. OmegaConf has no unions with containers.
FieldFormulas = Any


@dataclass
class AxisRanges:
    """[low, high] along each axis."""

    x: list[float] | None = None
    y: list[float] | None = None
    z: list[float] | None = None
    t: list[float] | None = None


@dataclass
class AxisValues:
    """A number along each axis."""

    x: float | None = None
    y: float | None = None
    z: float | None = None
    t: float | None = None


@dataclass
class AxisCounts:
    """A number of points along each axis."""

    x: int | None = None
    y: int | None = None
    z: int | None = None
    t: int | None = None


@dataclass
class EquationConfig:
    name: str = "custom"
    residual: FieldFormulas = None
    real_fields: list[str] = field(default_factory=list)
    functions: dict[str, Any] = field(default_factory=dict)  # refused, with a message that says what is supported
    coefficients: dict[str, float] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)  # named sub-formulas, usable in every formula
    unknown: list[str] = field(default_factory=list)
    symmetry: str | None = None  # pt | none; unset, it is `solution_symmetry` or, for the user's data, none
    real_potential: bool = False  # Im V = 0
    solution: FieldFormulas = None
    solution_symmetry: str = "none"
    potential: str | None = None  # the true V, for simulating and scoring only; or a run's potential.csv
    edge_potential: str | None = None  # prescribes V at the boundary instead of inferring it
    # u at the first time, from which observations are simulated; `;` separates shots. Or task=stationary's guess.
    initial: FieldFormulas = None
    state: str | None = None  # the run directory of a stationary state, which `initial` then uses by the name `state`
    power: float | None = None  # ∫|u|² of task=stationary
    boundary: str | None = None  # of task=forward: dirichlet, the default | neumann | periodic
    boundary_values: FieldFormulas = None  # u on the boundary or, for neumann, its outward derivative
    domain: AxisRanges = field(default_factory=AxisRanges)
    grid: AxisCounts = field(default_factory=AxisCounts)
    noise_kind: str = "gaussian"
    noise_scale: float | None = None
    core: AxisRanges = field(default_factory=AxisRanges)  # the built-in field's core, unless `model.core` gives another
    default_model: str | None = None
    published_as: str = "cqnlse"  # the published case whose depth and activation `recipe=paper` uses

    def __post_init__(self) -> None:
        for key in FIELD_FORMULA_KEYS:
            if isinstance(value := getattr(self, key), dict):
                texts = {str(name): _to_text(f"{key}.{name}", text) for name, text in value.items() if text is not None}
                setattr(self, key, texts or None)
            elif value is not None:
                setattr(self, key, _to_text(key, value))


def _to_text(key: str, formula: object) -> str:
    if isinstance(formula, dict | list):
        raise ValueError(f"equation.{key} takes a formula, not {formula}")
    return str(formula)


@dataclass
class DataConfig:
    path: str | None = None
    imag_path: str | None = None
    benchmark: bool = False
    axes: list[str] | None = None  # the order of a matrix's axes
    extent: AxisRanges = field(default_factory=AxisRanges)
    keys: dict[str, str] = field(default_factory=dict)  # role -> the file's name for it
    channel: int | None = None  # of a multichannel or color image, counting from 1
    saturation: float | None = None  # the count at which the camera clips; by default it is detected
    flat: str | None = None  # the flat-field frame
    dark: str | None = None  # the dark frame
    spacing: AxisValues = field(default_factory=AxisValues)  # between pixels; by default from the image metadata
    crop: AxisRanges = field(default_factory=AxisRanges)
    bin: int | None = None  # pixels averaged along each transverse axis
    samples: int | None = None  # generate this many scattered observations instead of a grid


@dataclass
class MeasurementConfig:
    """The instrument model. `auto` includes an effect if the data show evidence of it."""

    name: str = "auto"  # field | intensity | auto
    frame_phase: bool | str = "auto"
    frame_gain: bool | str = "auto"
    frame_shift: bool | str = "auto"
    outliers: bool | str = "auto"
    correlation: float | int | bool | str = "auto"  # of the noise in neighboring pixels
    # Each of these is `auto`, `fit` or a value.
    blur: float | int | str = "auto"  # a Gaussian's standard deviation, in the axis's units
    scale: float | int | str = "auto"  # counts per unit of the observed quantity
    background: float | int | str = "auto"


@dataclass
class NoiseConfig:
    level: float = 0.0
    kind: str | None = None  # relative_sign | relative_gaussian | gaussian | shot
    scale: float | None = None
    # Instrument effects in generated frames. The `frame_*` values are standard deviations.
    correlation: AxisValues = field(default_factory=AxisValues)  # of the noise, between neighbors along each axis
    frame_phase: float = 0.0  # radians
    phase_walk: float = 0.0  # radians from one frame to the next
    frame_gain: float = 0.0  # relative
    frame_shift: float = 0.0  # in the axis's units, like the blur
    blur: float = 0.0
    background: float = 0.0
    outliers: float = 0.0  # a fraction of the samples
    dead_pixels: int = 0


@dataclass
class NetworkKeys:
    width: int | None = None  # of the network for u
    depth: int | None = None  # hidden layers
    activation: str | None = None  # tanh | silu | sine | relu
    omega: float | None = None  # scales the first layer's initial weights


@dataclass
class DdONNKeys:
    decomposed: bool = True
    mask: str = "auto"  # box | threshold | auto
    core: AxisRanges = field(default_factory=AxisRanges)
    amplitude_quantile: float = 0.85
    gradient_quantile: float = 0.85
    fusion: str = "hard"  # hard | blend
    blend_rate: float = 0.1
    convolution: bool = True
    distances: list[float] = field(default_factory=lambda: [0.5, 1.5])
    wavelength: float = 1.0


@dataclass
class InitializationConfig:
    """The initial weights of the PPTS paper's three networks, by Xavier's rule."""

    fans: str | None = None  # branch: each half of a block counts as a separate layer | dense: the layer is masked
    draw: str | None = None  # uniform | normal
    u_bias: float | None = None  # a standard deviation
    v_bias: float | None = None  # a value
    v_im_gain: float | None = None


@dataclass
class ModelConfig(DdONNKeys, NetworkKeys):
    name: str = "auto"
    network: dict[str, Any] = field(default_factory=dict)  # the `_target_` of a torch.nn.Module, and its arguments
    potential_network: dict[str, Any] = field(default_factory=dict)
    start: InitializationConfig = field(default_factory=InitializationConfig)
    v_width: int | None = None
    v_depth: int | None = None  # unset, the paper recipe takes `depth`
    layers: str | None = None  # binary | dense
    intervals: AxisCounts = field(default_factory=AxisCounts)  # of splines


@dataclass
class LossWeights:
    """The factor on each named loss term; 0 switches the term off."""

    data: float | None = None
    pde: float | None = None
    gradient: float | None = None
    boundary: float | None = None
    initial: float | None = None
    stationary: float | None = None  # mPINN's mean |∂V/∂t|²
    core: float | None = None  # DdONN's data weight in the core, against 1 at the edge
    scale: float | None = None
    smooth: float | None = None


@dataclass
class PointCounts:
    pde: AxisCounts = field(default_factory=AxisCounts)
    boundary: int | None = None  # per side
    initial: int | None = None


@dataclass
class FirstOrderKeys:
    lr: float | None = None
    min_lr: float | None = None
    schedule: str | None = None  # plateau | cosine | warm_restarts | constant
    plateau_threshold: float | None = None
    restart_epochs: int = 500
    weight_decay: float | None = None
    clip: float | None = None


@dataclass
class AlphaKeys:
    """The schedule of the DdONN paper's weight on the physics loss."""

    alpha: str = "linear"  # linear | gradient_norm | loss_ratio
    warmup_epochs: int | None = None
    ramp_epochs: int | None = None


@dataclass
class RecipeConfig(AlphaKeys, FirstOrderKeys):
    name: str = "fast"
    preset: str | None = None  # clean | 1pct | 5pct
    epochs: int | None = None
    stages: list[str] | None = (
        None  # adam | adamw | amos | soap | lbfgs | ssbroyden | lm, each optionally as NAME:EPOCHS
    )
    seconds: float | None = None  # a limit on the training time of recipe=standard
    checkpoint_every: int | None = None
    precision: str | None = None  # float32 | float64
    compile: bool | None = None
    weights: LossWeights = field(default_factory=LossWeights)
    points: PointCounts = field(default_factory=PointCounts)
    v_schedule: str | None = None  # shared | own: the V networks' scheduler monitors the PDE loss
    # task=forward
    time_windows: int | None = None
    exact_initial: bool | None = None  # the condition holds by construction, and is not a term of the loss
    exact_boundary: bool | None = None
    tolerance: float | None = None  # the relative error that recipe=fast aims for
    # the PPTS paper's extensions
    adaptive_sampling: bool = False
    adaptive_weights: bool = False
    adapt_every: int = 1000
    # the DdONN paper's loss
    balance: bool | None = None
    residual_weighting: bool | None = None


@dataclass
class DeviceConfig:
    name: str = "auto"
    threads: int | None = None


@dataclass
class LoggerConfig:
    """These keys change no result, so runs that differ only in them are the same run."""

    name: str = "none"  # none | tensorboard | mlflow | wandb
    project: str = "pinn-runner"  # MLflow's experiment, or W&B's project
    use_environment: bool = False  # log to MLFLOW_TRACKING_URI or the W&B account, instead of the run directory


@dataclass
class Config:
    task: str = "inverse"  # inverse | forward | stationary
    equation: EquationConfig = field(default_factory=EquationConfig)
    data: DataConfig = field(default_factory=DataConfig)
    measurement: MeasurementConfig = field(default_factory=MeasurementConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    recipe: RecipeConfig = field(default_factory=RecipeConfig)
    sampler: dict[str, Any] = field(default_factory=dict)  # a `_target_` and its arguments, like `weighting`
    weighting: dict[str, Any] = field(default_factory=dict)
    device: DeviceConfig = field(default_factory=DeviceConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    seed: int = 0
    figures: bool = True
    resume: str | None = None
    table: str | None = None

    # The keys and groups of the overrides, or `None` if they are unknown, as for a stored config. Without an
    # annotation this is not a dataclass field, so it is neither saved nor compared.
    specified_keys = cast(frozenset[str] | None, None)
    # Likewise, the directories in which the modules of the targets are sought. `None` forbids importing any.
    code_directories = cast(tuple[str, ...] | None, None)
