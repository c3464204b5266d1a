title: PPTS-PINNs Table 3, errors on clean data
rows:
  equation: [cqnlse, log_nlse]
  noise: [0]
  model: [ppts, mpinn]
columns: [v_re_linf, v_re_rel_l2, v_im_linf, v_im_rel_l2, u_linf, u_rel_l2]
figures:
  ppts_figure_03: {title: Recovered V, each: potential, where: {model: ppts}}
  ppts_figure_04: {title: Error of V, each: potential_error, where: {model: ppts}}
  ppts_figure_05: {title: Error of u, each: field_error, where: {model: ppts}}
  ppts_figure_06: {title: Recovered V, each: potential, where: {model: mpinn}}
  ppts_figure_07: {title: Error of V, each: potential_error, where: {model: mpinn}}
  ppts_figure_08: {title: Error of u, each: field_error, where: {model: mpinn}}
