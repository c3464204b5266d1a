"""DdONN's training time against a plain baseline: both heads on every point, and no derivatives in the loss."""

import resource

import torch
from torch import nn

from benchmarks.common import build_config, print_header, print_row, run_case
from benchmarks.epoch_time import measure_median_seconds
from pinn_runner.optimizers.first_order import FirstOrderOptimizer
from pinn_runner.papers.ddonn.loss import DdONNLoss
from pinn_runner.papers.ddonn.network import DdONN
from pinn_runner.papers.ppts.recipe import get_published_scales
from pinn_runner.runs.case import build_case
from pinn_runner.runs.models import build_settings

CASE = ["equation=rogue_wave_published", "model=ddonn", "noise=5pct"]
EPOCHS = 3000


class Sine(nn.Module):
    def forward(self, z):
        return z.sin()


def build_baseline_step():
    def build_sine_layers(*fan_ins):
        return [layer for fan_in in fan_ins for layer in (nn.Linear(fan_in, 512), Sine())]

    encoder = nn.Sequential(*build_sine_layers(2, 512, 512))
    heads = nn.ModuleList(nn.Sequential(*build_sine_layers(512), nn.Linear(512, 2)) for _ in range(2))
    screens = nn.Parameter(torch.zeros(2, 64, 64))
    parameters = [*encoder.parameters(), *heads.parameters(), screens]
    adam, points, is_core = torch.optim.AdamW(parameters, 3e-4), torch.rand(4096, 2), torch.rand(4096, 1) < 0.3

    def run_step():
        features = encoder(points)
        u = torch.view_as_complex(torch.where(is_core, heads[0](features), heads[1](features))).view(64, 64)
        for screen in screens:
            u = torch.fft.ifft2(torch.fft.fft2(u) * torch.exp(1j * screen))
        adam.zero_grad()
        (u - 1).abs().square().mean().backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        adam.step()

    return run_step


def build_ddonn_step(size):
    config = build_config(
        *CASE, "recipe=paper", "recipe.warmup_epochs=0", f"equation.grid.x={size}", f"equation.grid.y={size}"
    )
    problem, settings = build_case(config).problem, build_settings(config)
    model = DdONN(problem, settings, 1.0, False, torch.empty(0))
    loss = DdONNLoss(model, problem, problem.dataset, settings, get_published_scales(problem))
    return FirstOrderOptimizer("adamw", loss, settings, EPOCHS).step


def main():
    plain, small, large = map(
        measure_median_seconds, (build_baseline_step(), build_ddonn_step(64), build_ddonn_step(128))
    )
    fast = run_case(*CASE)["train_seconds"]
    fast_large = run_case(*CASE, "equation.grid.x=128", "equation.grid.y=128")["train_seconds"]
    print_header("", "64 × 64", "plain ÷ ours", "128 × 128", "128 ÷ 64")
    print_row("plain epoch, ms", 1e3 * plain, "", "", "")
    print_row("`recipe=paper` epoch, ms", 1e3 * small, plain / small, 1e3 * large, large / small)
    print_row(
        f"`recipe=fast` run, s (against {EPOCHS} plain epochs)",
        fast,
        EPOCHS * plain / fast,
        fast_large,
        fast_large / fast,
    )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
