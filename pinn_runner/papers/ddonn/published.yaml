# What `recipe=paper` fills in where a setting is left unset. Every entry whose `when` matches applies, earlier ones first.

# DdONN-PINNs, Tables 1 to 4. `siren` is not in the paper; it takes the same sizes and the loss's squared terms.
- when: {model: siren}
  recipe: {weights: {core: 1.0, scale: 0.0, smooth: 0.0}, balance: false, residual_weighting: false}
- when: {}
  model: {width: 512, depth: 4, activation: sine, omega: 1.0, layers: dense}
  recipe:
    epochs: 3000
    stages: [adamw]
    lr: 3.0e-4
    min_lr: 1.0e-7
    schedule: cosine
    plateau_threshold: 1.0e-4
    weight_decay: 1.0e-5
    clip: 1.0
    warmup_epochs: 100
    ramp_epochs: 500
    balance: true
    residual_weighting: true
    weights: {data: 1.0, core: 1.5, pde: 1.0, gradient: 0.1, scale: 0.2, smooth: 0.1}
