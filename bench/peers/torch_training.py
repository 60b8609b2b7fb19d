"""Runs distilgpt2 in PyTorch's parallel forms, on tutti and on Gloo or NCCL. It compares the
results, and prints the time of a step.

usage: tutti run -n 2 -- python torch_training.py [--device cuda] [--random-weights] [FORM...]
"""

import argparse
import copy
import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import transformers
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tutti.torch

MODEL = "distilbert/distilgpt2"
STEPS, ROWS, LENGTH = 8, 2, 32


@dataclass
class Run:
    model: transformers.GPT2LMHeadModel
    mesh: DeviceMesh
    tokens: torch.Tensor  # For each step and rank, a batch.


# Each form returns its step, whose values must be the same on both backends.
Step = Callable[[int], float]


def optimise(model: nn.Module, find_loss: Step) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(index: int) -> float:
        optimizer.zero_grad()
        loss = find_loss(index)
        optimizer.step()
        return loss

    return step


def data_parallel(run: Run, model: nn.Module) -> Step:
    def find_loss(index: int) -> float:
        batch = run.tokens[index, dist.get_rank()]
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        return float(loss.detach())

    return optimise(model, find_loss)


def with_ddp(run: Run) -> nn.Module:
    return nn.parallel.DistributedDataParallel(run.model, process_group=run.mesh.get_group())


def sharded(run: Run) -> nn.Module:
    for block in run.model.transformer.h:
        fully_shard(block, mesh=run.mesh)
    return fully_shard(run.model, mesh=run.mesh)


def generation(run: Run) -> Step:
    """Splits each block's perceptron over the ranks, and checks each token against one process."""
    text = run.tokens[0, 0, :1]
    alone = run.model.generate(text, max_new_tokens=STEPS, do_sample=False, pad_token_id=0)
    for block in run.model.transformer.h:
        for name in ("c_fc", "c_proj"):
            old = getattr(block.mlp, name)
            linear = nn.Linear(*old.weight.shape, device=text.device)
            linear.load_state_dict({"weight": old.weight.T, "bias": old.bias})
            setattr(block.mlp, name, linear)
        plan = {"c_fc": ColwiseParallel(), "c_proj": RowwiseParallel()}
        parallelize_module(block.mlp, run.mesh, plan)

    def step(index: int) -> float:
        with torch.no_grad():
            token = run.model(alone[:, : LENGTH + index]).logits[0, -1].argmax()
        if token != alone[0, LENGTH + index]:
            raise SystemExit(f"token {index} differs from that of one process")
        return float(token)

    return step


class Half(nn.Module):  # type: ignore[misc]
    def __init__(self, model: transformers.GPT2LMHeadModel, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.body = model.transformer
        self.body.h = self.body.h[:3] if is_first else self.body.h[3:]

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if self.is_first:
            values = self.body.wte(values) + self.body.wpe.weight[:LENGTH]
        for block in self.body.h:
            values = block(values)
            values = values[0] if isinstance(values, tuple) else values
        return values if self.is_first else self.body.ln_f(values) @ self.body.wte.weight.T


def pipeline(run: Run) -> Step:
    def next_token_loss(scores: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(scores[:, :-1].flatten(0, 1), batch[:, 1:].flatten())

    half = Half(run.model, dist.get_rank() == 0)
    stage = PipelineStage(half, dist.get_rank(), 2, run.tokens.device, group=run.mesh.get_group())
    schedule = ScheduleGPipe(stage, 4, next_token_loss)

    def find_loss(index: int) -> float:
        batch = run.tokens[index].flatten(0, 1)
        losses: list[torch.Tensor] = []
        schedule.step(batch) if half.is_first else schedule.step(target=batch, losses=losses)
        return sum(float(loss.detach()) for loss in losses)

    return optimise(half, find_loss)


def checkpoints(run: Run) -> Step:
    """A step saves the sharded weights, wipes them, and loads them again."""
    state, group = sharded(run).state_dict(), run.mesh.get_group()
    expected = {name: weights.to_local().clone() for name, weights in state.items()}

    def step(_index: int) -> float:
        with tempfile.TemporaryDirectory() as own:
            folder = [own]
            dist.broadcast_object_list(folder, 0)
            checkpoint.save(state, checkpoint_id=folder[0], process_group=group)
            for weights in state.values():
                weights.zero_()
            checkpoint.load(state, checkpoint_id=folder[0], process_group=group)
            dist.barrier()
        torch.testing.assert_close({k: v.to_local() for k, v in state.items()}, expected)
        return 0

    return step


FORMS: dict[str, Callable[[Run], Step]] = {
    "ddp": lambda run: data_parallel(run, with_ddp(run)),
    "fsdp2": lambda run: data_parallel(run, sharded(run)),
    "generation": generation,
    "pipeline": pipeline,
    "compile": lambda run: data_parallel(run, torch.compile(with_ddp(run), backend="aot_eager")),
    "checkpoint": checkpoints,
}


def release_last_run(meshes: list[DeviceMesh]) -> None:
    """Both backends keep the tensors of their last works until a later call."""
    torch.compiler.reset()
    for mesh in meshes:
        one = torch.ones(1, device=mesh.device_type)
        for _ in range(2):
            dist.all_reduce(one, group=mesh.get_group())
            one.item()
            time.sleep(0.2)
    tutti.torch.flush()
    while gc.collect():
        pass


def measure(form: str, run: Run) -> tuple[list[float], str]:
    if run.tokens.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step = FORMS[form](run)
    values, times = [], []
    for index in range(STEPS):
        began = time.perf_counter()
        values.append(step(index))
        times.append(time.perf_counter() - began)
    figures = f"{statistics.median(times[2:]) * 1e3:.0f} ms"
    if run.tokens.is_cuda:
        figures += f" and {before >> 20} to {torch.cuda.max_memory_allocated() >> 20} MiB"
    return values, figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("forms", nargs="*", metavar="FORM", help=f"of {', '.join(FORMS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="downloads nothing")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    shape = STEPS, 2, ROWS, LENGTH
    if arguments.random_weights:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
        tokens = torch.randint(model.config.vocab_size, shape)
    else:
        model = transformers.GPT2LMHeadModel.from_pretrained(MODEL)
        text = transformers.AutoTokenizer.from_pretrained(MODEL)(copy.__doc__ * 3, verbose=False)
        tokens = torch.tensor(text.input_ids[: STEPS * 2 * ROWS * LENGTH]).view(shape)
    model.eval()  # No dropout.
    tokens = tokens.to(arguments.device)

    dist.init_process_group("tutti")
    if dist.get_world_size() != 2:
        raise SystemExit(f"there are {dist.get_world_size()} ranks; start 2")
    names = "tutti", "gloo" if arguments.device == "cpu" else "nccl"
    meshes = [DeviceMesh.from_group(dist.new_group(backend=n), arguments.device) for n in names]
    for form in arguments.forms or FORMS:
        results = []
        for mesh in meshes:
            release_last_run(meshes)
            results.append(measure(form, Run(copy.deepcopy(model).to(tokens.device), mesh, tokens)))
        (own, own_figures), (other, other_figures) = results
        gap = max(abs(a - b) for a, b in zip(own, other, strict=True))
        if dist.get_rank() == 1:
            print(f"{form}: {own_figures} on tutti, {other_figures} on {names[1]};", end=" ")
            print(f"from {own[0]:.4f} to {own[-1]:.4f}, at most {gap:.1e} apart", flush=True)
        if gap > 1e-3:
            raise SystemExit(f"{form} gives {own} on tutti, but {other} on {names[1]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
