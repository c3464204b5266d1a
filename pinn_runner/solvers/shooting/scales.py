"""Rates and units from the equation's action on plane waves, which make every parameter of order one."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pinn_runner.equations.formula import Formula, collect_names
from pinn_runner.integrators.splitting import compute_plane_wave_rate, split_equation
from pinn_runner.solvers.shooting.options import INITIALIZATION
from pinn_runner.solvers.shooting.perturbations import DISPERSION_PERTURBATION, add_perturbations, list_added_terms
from pinn_runner.solvers.shooting.preprocessing import PreprocessedProblem

Coefficients = Mapping[str, float]


class WaveScales:
    """With `stationary_guesses`, an unknown function balances the other terms, which then set the units."""

    def __init__(self, data: PreprocessedProblem, stationary_guesses: Coefficients | None = None) -> None:
        equation, self.data, self.is_stationary = data.equation, data, stationary_guesses is not None
        self.added_terms = list_added_terms(equation)
        self.perturbations = [DISPERSION_PERTURBATION, *self.added_terms]
        self.splitting = add_perturbations(split_equation(equation), self.added_terms)
        self.initial_guesses = dict(zip(equation.unknown_coefficients, equation.initial_guesses, strict=True))
        domain = data.problem.dataset.domain
        coordinates = np.meshgrid(*(np.linspace(*span, 5) for span in domain.values()), sparse=True)
        self._defaults = dict(zip(domain, coordinates, strict=True)) | dict.fromkeys(equation.function_names, 0.0)
        self._carrier = np.array([spectrum.center for spectrum in data.spectra])
        self._typical_wavevector = self._carrier + [spectrum.half_width / 3 for spectrum in data.spectra]
        self.amplitude = data.operator.to_modulus(data.peak / (data.instrument.scale or 1.0))
        self.rate, self.phase_rate = self._estimate_rates()
        if data.instrument.scale is None:
            self.amplitude = self._find_weakly_nonlinear_amplitude()
        if stationary_guesses is not None:
            self.initial_guesses = dict(stationary_guesses)
            self.rate = max(self.rate, self.compute_nonlinear_rate(stationary_guesses))
        self.units = {name: self._compute_unit(name) for name in (*equation.function_names, *self.initial_guesses)}
        self.units[DISPERSION_PERTURBATION] = 1.0
        wavenumber = max(abs(spectrum.center) + spectrum.half_width / 3 for spectrum in data.spectra)
        for name, term in self.added_terms.items():
            self.units[name] = self.rate / (self.amplitude ** (2 * term.density_power) * wavenumber ** sum(term.order))
        self.function_offsets: dict[str, float] = {}  # initial constants of real parts
        if equation.functions and not data.operator.is_phase_invariant and not data.has_phase_jumps:
            name, frequency = equation.function_names[0], self._estimate_excess_frequency()
            slope = self.compute_frequency_shift(self.bounded_guesses, {name: self.units[name]})
            if frequency and abs(slope) > self.rate / 2:
                self.function_offsets[name] = self.units[name] * frequency / slope
                self.phase_rate = max(self.phase_rate, abs(frequency))

    @property
    def nonlinear_rate_ratio(self) -> float:
        """How much faster the known nonlinear terms act, at the stated scale, than the wave changes."""
        return self.known_nonlinear_rate / max(self.rate, self.phase_rate)

    @property
    def known_nonlinear_rate(self) -> float:
        return self.compute_nonlinear_rate(dict.fromkeys(self.initial_guesses, 0.0))

    @property
    def bounded_guesses(self) -> dict[str, float]:
        """An implausibly large guess is replaced by its coefficient's unit."""
        limit = INITIALIZATION.max_initial_guess
        return {
            name: guess if abs(guess) < limit * self.units[name] else float(np.copysign(self.units[name], guess))
            for name, guess in self.initial_guesses.items()
        }

    def compute_frequency(self, coefficients: Coefficients, offsets: Sequence[float] | np.ndarray) -> float:
        """The larger frequency of the two modes at ±`offsets` from the carrier, relative to the carrier's."""
        rates = [self._compute_rate(coefficients, k) for k in self._carrier + np.outer([-1, 0, 1], offsets)]
        return float(np.nan_to_num(max(np.abs(rate - rates[1]).max() for rate in rates), posinf=0.0))

    def compute_nonlinear_rate(self, coefficients: Coefficients) -> float:
        """The nonlinear frequency shift between the peak amplitude and half of it."""
        strong, weak = (self._compute_rate(coefficients, self._carrier, self.amplitude / n) for n in (1, 2))
        return float(np.nan_to_num(np.abs(strong - weak).max(), posinf=0.0))

    def compute_frequency_shift(self, coefficients: Coefficients, offsets: Mapping[str, float]) -> float:
        """From adding constant `offsets` to the unknown functions."""
        shifted = self._compute_rate({**coefficients, **offsets}, self._carrier)
        return float(np.mean(shifted - self._compute_rate(coefficients, self._carrier)).imag)

    def compute_group_velocity(self, coefficients: Coefficients, axis: int) -> float:
        """At the edge of the spectrum."""
        edge = self.data.spectra[axis].half_width * np.eye(len(self._carrier))[axis]
        change = self.compute_frequency(coefficients, 1.01 * edge) - self.compute_frequency(coefficients, edge)
        return change / (0.01 * edge[axis])

    def _compute_rate(
        self, values: Coefficients, k: np.ndarray, amplitude: float = 0.0, terms: Iterable[Formula] | None = None
    ) -> np.ndarray:
        """u_t / u for a plane wave, by default from all terms and at the peak amplitude."""
        terms, names = self.splitting.terms if terms is None else terms, {**self._defaults, **values}
        return compute_plane_wave_rate(self.splitting, terms, names, amplitude or self.amplitude, list(k))

    def _estimate_rates(self) -> tuple[float, float]:
        """How fast the wave changes shape, and how fast its overall phase advances."""
        shape_rates, phase_rates = [2 / self.data.duration], [0.0]
        for shot in self.data.shots:
            if len(intervals := np.diff(shot.frames.times)) and not self._carrier.any():
                shape_rates.append(np.median(shot.compute_shape_changes(self.data.noise_power) / intervals))
                coherence = abs(np.mean(np.sign(shot.overlaps))) ** 2
                phase_rates.append(abs(np.median(np.angle(shot.overlaps) / intervals)) * coherence)
        unknowns = {*self.data.equation.function_names, *self.initial_guesses}
        known_terms = [term for term in self.splitting.terms if not collect_names(term) & unknowns]
        wavevectors = self._typical_wavevector, self._carrier, 2 * self._carrier - self._typical_wavevector
        above, middle, below = (self._compute_rate({}, k, terms=known_terms) for k in wavevectors)
        dispersion_rate = np.nan_to_num(np.abs((above + below) / 2 - middle).max())
        return float(max(*shape_rates, dispersion_rate)), float(max(phase_rates))

    def _estimate_excess_frequency(self) -> float:
        """Of the overall phase beyond what the equation gives without its functions, or 0 if that is small.

        It is the alias nearest zero, unless unevenly spaced frames fit another one at least twice as well.
        """
        intervals = np.concatenate([np.diff(shot.frames.times) for shot in self.data.shots])
        known = np.nan_to_num(np.mean(self._compute_rate(self.bounded_guesses, self._carrier, self.amplitude / 2)).imag)
        overlaps = np.concatenate([shot.overlaps for shot in self.data.shots]) * np.exp(-1j * known * intervals)
        advances = np.linspace(-5, 5, 2001) * np.pi  # over the median interval
        phasors = np.exp(-1j * np.outer(advances, intervals / np.median(intervals)))
        incoherence = np.abs(overlaps).sum() - (phasors @ overlaps).real + 0.01
        best = np.argmin(incoherence * np.where(np.abs(advances) <= np.pi, 1, 2 + np.abs(advances) / np.pi))
        return advances[best] / np.median(intervals) if abs(advances[best]) > INITIALIZATION.min_phase_advance else 0.0

    def _compute_unit(self, name: str) -> float:
        """The value of an unknown at which its terms change the wave at its typical rate."""
        terms = [term for term in self.splitting.terms if name in collect_names(term)]
        values = dict.fromkeys(self.data.equation.function_names, 1.0)
        values |= {key: guess or 1.0 for key, guess in self.initial_guesses.items()}
        before, after = (
            self._compute_rate(values | {name: values[name] * factor}, self._typical_wavevector, terms=terms)
            for factor in (1, 1.001)
        )
        slope = float(np.sqrt(np.mean(np.abs(after - before) ** 2))) / abs(0.001 * values[name])
        return self.rate / slope if 0 < slope < np.inf else abs(values[name])

    def _find_weakly_nonlinear_amplitude(self) -> float:
        """With the camera's scale unknown, the fit starts from the largest amplitude that is still nearly linear."""
        amplitudes = self.amplitude * 2.0 ** np.arange(-100, 100)
        rates = [self._compute_rate(self.initial_guesses, self._typical_wavevector, a).mean() for a in amplitudes]
        nonlinear = np.flatnonzero(np.abs(np.diff(rates)) > 0.5 * self.rate)
        return float(amplitudes[nonlinear[0]]) if len(nonlinear) and nonlinear[0] else self.amplitude
