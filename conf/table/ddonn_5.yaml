title: DdONN-PINNs Table 5, model variants
overrides: [equation=rogue_wave_published, noise=5pct, seed=42]
rows:
  model: [ddonn, nodd, relu_ddonn]
columns: [amplitude_mse, phase_mse, amplitude_mean_error, residual_mean, residual_std, cubic_term_mean]
figures:
  ddonn_figure_09: {title: 'Regions, PDE residual and amplitude error', each: decomposition, where: {model: ddonn}}
  ddonn_figure_10:
    title: Amplitude (top) and phase (bottom) of the field; the inset magnifies the peak
    each: reconstruction
    where: {model: ddonn}
  ddonn_figure_11: {title: Loss terms during training, each: loss_groups, where: {model: ddonn}}
  ddonn_figure_12: {title: PDE residual and the gradient of the amplitude, each: residual, where: {model: ddonn}}
  ddonn_figure_13:
    title: Model variants
    bars: [amplitude_mse, phase_mse, amplitude_mean_error, residual_mean, residual_std, cubic_term_mean]
