title: Networks, loss weightings and optimizers at equal training time
note: Each row changes one component of the base, an MLP with fixed loss weights. The domains are shortened.
recipe: standard
seeds: [0, 1, 2, 3, 4]
overrides:
  [task=forward, model=mlp, weighting=fixed, 'recipe.stages=[adam]', recipe.seconds=5, model.width=16,
   recipe.points.pde.x=48, recipe.points.pde.t=16]
rows:
  method:
    mlp: [recipe.lr=1e-2]
    fourier_mlp: [model=fourier_mlp, recipe.lr=1e-2]
    modified_mlp: [model=modified_mlp, recipe.lr=1e-2]
    pirate_net: [model=pirate_net, recipe.lr=1e-2]
    grad_norm: [weighting=grad_norm, recipe.lr=1e-2]
    ntk: [weighting=ntk, recipe.lr=1e-2]
    rba: [weighting=rba, recipe.lr=1e-2]
    causal: [weighting=causal, recipe.lr=1e-2]
    soap: ['recipe.stages=[soap]', recipe.lr=1e-2]
    lbfgs: ['recipe.stages=[lbfgs]']
    ssbroyden: ['recipe.stages=[ssbroyden]']
    lm: ['recipe.stages=[lm]']
  # On the full domains, no first-order method gets below an error of 0.7 in this time.
  equation:
    scarf: [equation=scarf, 'equation.domain.x=[-5,5]', 'equation.domain.t=[0,1]']
    two_soliton: [equation=two_soliton, 'equation.domain.x=[-4,4]', 'equation.domain.t=[0,0.3]', equation.boundary=dirichlet]
    cubic_quintic: [equation=cubic_quintic, 'equation.domain.x=[-16,0]', 'equation.domain.t=[0,2]']
across: equation
groups:
  Network: [mlp, fourier_mlp, modified_mlp, pirate_net]
  Weighting: [grad_norm, ntk, rba, causal]
  Optimizer: [soap, lbfgs, ssbroyden, lm]
columns: [u_rel_l2]
allow_failures: true
headings:
  u_rel_l2: Relative $\ell_2$ error
  method: Method
  method=mlp: MLP (base)
  method=fourier_mlp: Fourier MLP
  method=modified_mlp: Modified MLP
  method=pirate_net: PirateNet
  method=grad_norm: Gradient norm
  method=ntk: NTK
  method=rba: RBA
  method=causal: Causal
  method=soap: SOAP
  method=lbfgs: L-BFGS
  method=ssbroyden: Self-scaled Broyden
  method=lm: Levenberg–Marquardt
figures:
  baselines_networks:
    title: Error against time for each network
    convergence: [u_rel_l2]
    where: {method: [mlp, fourier_mlp, modified_mlp, pirate_net]}
  baselines_weightings:
    title: Error against time for each loss weighting; the base has fixed weights
    convergence: [u_rel_l2]
    where: {method: [mlp, grad_norm, ntk, rba, causal]}
  baselines_optimizers:
    title: Error against time for each optimizer
    convergence: [u_rel_l2]
    where: {method: [mlp, soap, lbfgs, ssbroyden, lm]}
