# The headings for a column, a key or KEY=LABEL. A pair is a group heading and a column heading.
# Formulas between dollar signs must be valid in LaTeX, Markdown and matplotlib.
equation: Equation
equation=cqnlse: NLSE1
equation=log_nlse: NLSE2
model: Method
model=ppts: PPTS-PINNs
model=mpinn: mPINNs
model=ddonn: DdONN-P
model=nodd: NoDdONN-P
model=relu_ddonn: ReLUDdONN-P
model=relu_nodd: ReLUNoDdONN-P
model=siren: SIREN
model=spectral: B-splines
model=propagator: Propagator
model=mlp: MLP
model=fourier_mlp: Fourier MLP
model=modified_mlp: Modified MLP
model=pirate_net: PirateNet
model.width: Width
model.depth: Depth
model.activation: Activation
equation=two_soliton: Two-soliton
equation=peregrine: Peregrine
equation=cubic_quintic: Cubic–quintic
equation=rogue_wave: Rogue wave
equation=defocusing_rogue_wave: Defocusing rogue wave
equation=line_rogue_wave: Line rogue wave
equation=line_soliton_2d: Line soliton
equation=hirota: Hirota
equation=manakov: Manakov
equation=yajima_oikawa: Yajima–Oikawa
equation=nonlocal_nlse: Nonlocal NLSE
equation=pt_soliton: PT-symmetric soliton
equation=excited_state: Excited state
equation=vortex_2d: Vortex
equation=fractional_soliton: Fractional soliton
equation.power: Power
equation=raissi: Raissi et al.
equation=scarf: Scarf II
equation=scarf_2d: Scarf II, 2D
recipe: Recipe
recipe.stages: Optimizer
recipe.lr: Learning rate
recipe.epochs: Epochs
recipe.time_windows: Time windows
weighting: Weighting
weighting=fixed: Fixed
weighting=grad_norm: Gradient norm
weighting=ntk: NTK
weighting=rba: RBA
weighting=causal: Causal
sampler: Sampler
sampler=grid: Grid
sampler=uniform: Uniform
sampler=sobol: Sobol
sampler=rad: RAD
sampler=rar: RAR
v_rel_l2: ['Relative $\ell_2$ error', $V$]
held_out_rel_l2: Validation error
error_estimate: Estimated error
chi2_reduced: Reduced $\chi^2$
log_evidence: Log evidence
train_seconds: Time (s)
noise: Noise
size: Size
ours: This work
published: Published
ratio: Ratio

# PPTS-PINNs
hidden_layers: Hidden layers
u_width: [Width, '$\hat{u}^\theta$']
v_width: [Width, '$\hat{V}^\theta$']
pde_points: $|\mathcal{T}_p|$
boundary_points: $|\mathcal{T}_b^l \cup \mathcal{T}_b^r|$
initial_points: $|\mathcal{T}_i|$
data_points: $|\mathcal{T}_m|$
gradient_points: $|\mathcal{T}_g|$
parameters_dense: [Parameters, dense]
parameters: [Parameters, live]
epochs: Epochs
seconds: Time (s)
cpu_seconds: [Time (s), CPU]
gpu_seconds: [Time (s), GPU]
v_re_linf: ['$V_\mathrm{re}(x)$', $\ell_\infty$]
v_re_rel_l2: ['$V_\mathrm{re}(x)$', '$\ell_2^\mathrm{rel}$']
v_im_linf: ['$V_\mathrm{im}(x)$', $\ell_\infty$]
v_im_rel_l2: ['$V_\mathrm{im}(x)$', '$\ell_2^\mathrm{rel}$']
u_linf: ['$u(x,t)$', $\ell_\infty$]
u_rel_l2: ['$u(x,t)$', '$\ell_2^\mathrm{rel}$']
loss_pde: $\mathcal{L}_p$
loss_boundary: $\mathcal{L}_b$
loss_initial: $\mathcal{L}_i$
loss_data: $\mathcal{L}_m$
loss_gradient: $\mathcal{L}_g$
loss_total: $\mathcal{L}$
gradient: $\mathcal{L}_g$

# DdONN-PINNs
parameter: Parameter
parameter=epochs: Epochs
parameter=lr: Initial LR
parameter=min_lr: Final LR
parameter=weight_decay: Weight decay
parameter=warmup_epochs: Warm-up (epochs)
parameter=ramp_epochs: $\alpha(t)$ ramp (epochs)
parameter=seed: Seed
parameter=grid_x: Spatial grid, $x$
parameter=grid_y: Spatial grid, $y$
parameter=x_max: Range of $|x|$
parameter=y_max: Range of $|y|$
parameter=width: Hidden dim
parameter=sine_layers: SIREN layers
parameter=diffraction_layers: Diffraction layers
parameter=first_distance: $dz$ (near)
parameter=last_distance: $dz$ (far)
parameter=kernel_size: Complex conv kernel
parameter=initial_wavelength: Initial wavelength
parameter=core_x_max: Core mask range, $|x|$
parameter=core_y_max: Core mask range, $|y|$
parameter=noise_level: Noise $\sigma$
parameter=dx: Grid step $dx$
parameter=core_weight: Data loss weight (core)
parameter=edge_weight: Data loss weight (edge)
parameter=smooth_weight: Phase smoothness coeff
parameter=gradient_weight: gPINN gradient weight
parameter=scale_weight: Scale conservation weight
amplitude_mse: $\mathrm{MSE}_A$
phase_mse: $\mathrm{MSE}_\varphi$
amplitude_mean_error: $\mathrm{ME}_A$
residual_mean: $\mathrm{M}_\mathrm{Phys.Res}$
residual_std: $\mathrm{Std}_\mathrm{Phys.Res}$
residual_gradient_mean: Mean residual gradient
cubic_term_mean: Mean $|u|^3$
wavelength: Learned $\lambda$
center_phi: $\varphi_\mathrm{center}$
edge_phi: $\varphi_\mathrm{edge}$
noise_from: From $\sigma$
noise_to: To $\sigma$
sensitivity: Noise sensitivity $S$
alpha: Strategy
alpha=linear: Fixed linear $\alpha$
alpha=gradient_norm: Adaptive $\alpha$ (gradient norm)
alpha=loss_ratio: Adaptive $\alpha$ (loss ratio)
ablation: Ablation case
ablation=full: Full loss (baseline)
ablation=no_gradient: W/O $L_\mathrm{grad}$
ablation=no_scale: W/O $L_\mathrm{scale}$
grid: Res.
grid=64: 64 × 64
grid=128: 128 × 128
minutes: Total time (min)
seconds_per_epoch: Avg per epoch (s)
time_ratio: Time ratio
