"""The layers and `convert` as stand-ins for PyTorch's own."""

import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import ferrotile.torch as ft

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize("mode", ["zeros", "reflect", "circular"])
def test_state_dicts_and_results_are_pytorchs(device: str, mode: str) -> None:
    def build(conv: type, linear: type) -> nn.Module:
        layers = conv(2, 3, (3, 2), padding=1, padding_mode=mode), linear(6, 4, bias=False)
        return nn.Sequential(*layers).to(device)

    stock, ours = build(nn.Conv2d, nn.Linear), build(ft.Conv2d, ft.Linear)
    ours.load_state_dict(stock.state_dict(), strict=True)
    x = torch.randn(2, 2, 5, 5, device=device)
    expected = stock.double()(x.double()).float()
    torch.testing.assert_close(pickle.loads(pickle.dumps(ours))(x), expected)


def test_convert_keeps_parameters_ties_and_hooks() -> None:
    tied, calls = nn.Linear(4, 4), []
    tied.register_forward_hook(lambda *_: calls.append(1))
    model = nn.Sequential(tied, nn.Sequential(tied), nn.Conv2d(1, 1, 1))
    parameters = [id(parameter) for parameter in model.parameters()]
    assert ft.convert(model, precision="tf32") is model
    assert [type(model[0]), type(model[2])] == [ft.Linear, ft.Conv2d] and model[1][0] is model[0]
    assert [id(parameter) for parameter in model.parameters()] == parameters
    model(torch.ones(1, 4, 4))
    assert len(calls) == 2 and "precision=tf32" in repr(model)
    assert ft.convert(tied, "bf16").precision == "bf16"


def test_convert_says_what_it_leaves() -> None:
    layers = {
        "grouped": nn.Conv2d(2, 2, 1, groups=2),
        "double": nn.Linear(1, 1).double(),
        "attention": nn.MultiheadAttention(2, 1),
        "audio": nn.Conv1d(1, 1, 1),
    }
    model = nn.ModuleDict({f"the_{name}": layer for name, layer in layers.items()})
    with pytest.warns(UserWarning, match=r"grouped \(groups=2\).*float64.*out_proj.*Conv1d"):
        ft.convert(model)
    assert not any(isinstance(layer, (ft.Linear, ft.Conv2d)) for layer in model.modules())


def test_autocast_gives_pytorchs_dtypes(device: str) -> None:
    stock = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(inplace=True), nn.Linear(4, 5)).to(device)
    ours, x = ft.convert(copy.deepcopy(stock), "f32-split"), torch.randn(2, 2, 6, 6, device=device)
    with torch.autocast(device, torch.bfloat16):
        expected, found = stock(x), ours(x)
        assert ft.matmul(x, x).dtype == torch.bfloat16
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0.02)
    (expected.sum() + found.sum()).backward()
    torch.testing.assert_close(ours[2].weight.grad, stock[2].weight.grad, atol=0.1, rtol=0.02)


def test_a_convolution_keeps_channels_last(device: str) -> None:
    x = torch.randn(2, 8, 5, 5, device=device).contiguous(memory_format=torch.channels_last)
    layer = ft.Conv2d(8, 4, 3, device=device)
    assert layer(x).is_contiguous(memory_format=torch.channels_last)
    assert layer(x.contiguous()).is_contiguous()


def run_example(name: str, *arguments: str) -> str:
    command = [sys.executable, str(EXAMPLES / name), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_training_example_learns() -> None:
    output = run_example("train_mnist.py", "--epochs=1", "--precision=f32")
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[0]) > 85


def test_the_profile_example_shows_both_sides() -> None:
    output = run_example("compare_profiles.py", "--steps=1")
    assert "PyTorch on cpu" in output and "ferrotile::conv2d" in output
