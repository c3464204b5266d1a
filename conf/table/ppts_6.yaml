title: PPTS-PINNs Table 6, errors with noise
rows:
  noise: [0.01, 0.05]
  equation: [cqnlse, log_nlse]
  model: [ppts, mpinn]
columns: [v_re_linf, v_re_rel_l2, v_im_linf, v_im_rel_l2, u_linf, u_rel_l2]
figures:
  ppts_figure_09: {title: Recovered V, each: potential, where: {model: ppts, noise: 0.01}}
  ppts_figure_10: {title: Recovered V, each: potential, where: {model: ppts, noise: 0.05}}
  ppts_figure_11: {title: Error of V, each: potential_error, where: {model: ppts}}
  ppts_figure_12: {title: Error of u, each: field_error, where: {model: ppts}}
  ppts_figure_13: {title: Recovered V, each: potential, where: {model: mpinn, noise: 0.01}}
  ppts_figure_14: {title: Recovered V, each: potential, where: {model: mpinn, noise: 0.05}}
  ppts_figure_15: {title: Error of V, each: potential_error, where: {model: mpinn}}
  ppts_figure_16: {title: Error of u, each: field_error, where: {model: mpinn}}
