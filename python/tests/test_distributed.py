"""Two processes, which talk through gloo on loopback, get what one does."""

import copy
import os
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn

import ferrotile.torch as ft


def results(model: nn.Module, x: Tensor) -> list[Tensor]:
    model(x).square().mean().backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    return [getattr(each, "full_tensor", each.clone)().cpu() for each in gradients]


def data_parallel(model: nn.Module, x: Tensor, rank: int) -> list[Tensor]:
    return results(nn.parallel.DistributedDataParallel(model), x.chunk(2)[rank])


def sharded(model: nn.Module, x: Tensor, rank: int) -> list[Tensor]:
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    for part in model[0], model[2], model:
        fully_shard(part, mesh=mesh)
    found = results(model, x.chunk(2)[rank])
    assert ft.coverage(model, x).share == 1
    return found


def tensor_parallel(model: nn.Module, x: Tensor, _: int) -> list[Tensor]:
    from torch.distributed.tensor import parallel

    plan = {"2": parallel.ColwiseParallel(), "4": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, torch.distributed.init_device_mesh("cpu", (2,)), plan)
    with pytest.warns(ft.FallbackWarning, match="DTensor"):
        return results(model, x)


def one_of_two(rank: int, folder: Path, device: str, ways: list[Callable]) -> None:
    meeting = f"file://{folder}/meeting"
    torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(128, 6), nn.Tanh(), nn.Linear(6, 4)
    stock, x = nn.Sequential(*layers), torch.randn(8, 3, 6, 6)
    expected = results(copy.deepcopy(stock), x)
    for way in ways:
        model = ft.convert(copy.deepcopy(stock).to(device))
        torch.testing.assert_close(way(model, x.to(device), rank), expected)
    torch.distributed.barrier()
    # gloo's threads outlive the group, and abort if they free a tensor while Python shuts down.
    os._exit(0)


def test_two_processes_get_the_gradients_of_one(
    device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    can_shard = device == "cpu" and torch.__version__ >= "2.6"
    ways = [data_parallel, sharded, tensor_parallel] if can_shard else [data_parallel]
    torch.multiprocessing.spawn(one_of_two, (tmp_path, device, ways), nprocs=2)
