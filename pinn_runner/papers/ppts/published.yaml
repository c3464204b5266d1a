# What `recipe=paper` fills in where a setting is left unset. Every entry whose `when` matches applies, earlier ones first.

# PPTS-PINNs, Tables 1, 2, 4 and 5. The initial weights are those of the authors' published models, and the
# optimiser's settings are from the scripts that bear those models' names.
- when: {model: mpinn}
  recipe: {plateau_threshold: 1.0e-6, weights: {gradient: 0.0, stationary: 1.0}}
- {when: {model: mpinn, preset: clean}, model: {width: 48}}
- {when: {model: mpinn, preset: 1pct}, model: {width: 96}}
- {when: {model: mpinn, preset: 5pct}, model: {width: 128}}
- {when: {model: mpinn}, model: {layers: dense}}
- when: {model: ppts, published_as: cqnlse}
  model: {start: {fans: branch, draw: uniform, u_bias: 0.2, v_bias: 0.01, v_im_gain: 1.0}}
- when: {model: ppts, published_as: log_nlse}
  model: {start: {fans: branch, draw: normal, u_bias: 0.0, v_bias: 0.0, v_im_gain: 0.5}}
- {when: {model: ppts, published_as: cqnlse, preset: 1pct}, recipe: {min_lr: 1.0e-8}}
- {when: {model: ppts, published_as: log_nlse, preset: 5pct}, recipe: {min_lr: 1.0e-8}}
- when: {model: ppts, published_as: cqnlse, preset: 5pct}
  recipe: {epochs: 50000, min_lr: 1.0e-7, plateau_threshold: 1.0e-6}
- when: {model: ppts, published_as: log_nlse, preset: 1pct}
  recipe: {epochs: 50000, min_lr: 1.0e-7, plateau_threshold: 1.0e-5}
- {when: {model: ppts, preset: clean}, recipe: {v_schedule: shared}}
- {when: {model: ppts}, recipe: {v_schedule: own}}
- {when: {published_as: cqnlse}, model: {depth: 4, activation: tanh}}
- {when: {published_as: log_nlse}, model: {depth: 3, activation: silu}}
- when: {preset: clean}
  model: {width: 16, v_width: 16}
  recipe: {epochs: 20000, weights: {gradient: 0.0}, points: {pde: {transverse: 41, evolution: 21}, boundary: 201, initial: 401}}
- when: {preset: 1pct}
  model: {width: 32, v_width: 32}
  recipe: {points: {pde: {transverse: 82, evolution: 42}, boundary: 401, initial: 801}}
- when: {preset: 5pct}
  model: {width: 64, v_width: 32}
  recipe: {points: {pde: {transverse: 123, evolution: 63}, boundary: 801, initial: 1601}}
- when: {}
  model: {layers: binary}
  recipe:
    epochs: 30000
    stages: [adam]
    lr: 1.0e-3
    min_lr: 1.0e-5
    schedule: plateau
    plateau_threshold: 1.0e-4
    weight_decay: 0.0
    weights: {data: 1.0, pde: 1.0, gradient: 0.5, boundary: 1.0, initial: 1.0}  # the scripts halve the printed L_g
