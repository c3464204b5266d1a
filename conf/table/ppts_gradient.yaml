title: PPTS-PINNs with and without the gradient term (not a table of the paper)
overrides: [model=ppts]
rows:
  noise: [0.01, 0.05]
  equation: [cqnlse, log_nlse]
  gradient:
    with: [recipe.weights.gradient=0.5]  # as under recipe=paper
    without: [recipe.weights.gradient=0]
columns: [v_re_rel_l2, v_im_rel_l2, u_rel_l2]
