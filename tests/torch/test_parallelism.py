"""PyTorch's forms of parallel training, against one process that does the same."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from ranks import run_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def make_model(device, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8)).to(device)


def train(model, device, share=slice(None), backward=None):
    """Returns what the model then makes of fixed inputs."""
    inputs = torch.randn(4, 8, 8, generator=torch.Generator().manual_seed(1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for batch in inputs[:, share]:
        optimizer.zero_grad()
        backward(batch) if backward else nn.functional.mse_loss(model(batch), -batch).backward()
        optimizer.step()
    return inputs[0]


def check_against_one_process(model, inputs, device):
    alone = make_model(device)
    train(alone, device)
    torch.testing.assert_close(model(inputs) + 0, alone(inputs))


def with_hook(model, _mesh):
    wrapped = nn.parallel.DistributedDataParallel(model)
    wrapped.register_comm_hook(None, default_hooks.allreduce_hook)
    return wrapped


DATA_PARALLEL = {
    "DDP": lambda model, _mesh: nn.parallel.DistributedDataParallel(model),
    "DDP with a Python hook": with_hook,
    "FSDP2": lambda model, mesh: fully_shard(model, mesh=mesh),
}


@pytest.mark.parametrize("form", DATA_PARALLEL)
def test_data_parallel(device, form):
    def body(rank):
        model = DATA_PARALLEL[form](make_model(device), init_device_mesh(device, (2,)))
        check_against_one_process(model, train(model, device, slice(rank, None, 2)), device)

    run_ranks(2, body)


def test_tensor_parallel(device):
    def body(_rank):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        model = parallelize_module(make_model(device), init_device_mesh(device, (2,)), plan)
        check_against_one_process(model, train(model, device), device)

    run_ranks(2, body)


def test_pipeline_parallel(device):
    def body(rank):
        model, alone = make_model(device), make_model(device)
        part = slice(2) if rank == 0 else slice(2, None)
        stage = PipelineStage(model[part], rank, 2, torch.empty(0, device=device).device)
        schedule = ScheduleGPipe(stage, 4, nn.functional.mse_loss)

        def backward(batch):
            schedule.step(batch) if rank == 0 else schedule.step(target=-batch)

        train(model[part], device, backward=backward)
        train(alone, device)
        torch.testing.assert_close(model[part].state_dict(), alone[part].state_dict())

    run_ranks(2, body)


def test_checkpoints_also_from_another_thread(device, tmp_path):
    def body(_rank):
        mesh = init_device_mesh(device, (2,))
        saved = fully_shard(make_model(device), mesh=mesh).state_dict()
        checkpoint.save(saved, checkpoint_id=tmp_path / "now")
        checkpoint.async_save(saved, checkpoint_id=tmp_path / "later").result()
        for name in ("now", "later"):
            loaded = fully_shard(make_model(device, seed=1), mesh=mesh).state_dict()
            checkpoint.load(loaded, checkpoint_id=tmp_path / name)
            whole = {key: value.full_tensor() for key, value in loaded.items()}
            torch.testing.assert_close(whole, dict(make_model(device).state_dict()))
        dist.barrier()

    run_ranks(2, body)


def test_ddp_with_a_sparse_embedding():
    def body(rank):
        table = nn.Embedding(6, 2, sparse=True)
        wrapped = nn.parallel.DistributedDataParallel(table)
        wrapped(torch.tensor([rank, 4])).sum().backward()
        return table.weight.grad.to_dense()[:, 0].tolist()

    assert run_ranks(2, body) == [[0.5, 0.5, 0, 0, 1, 0]] * 2
