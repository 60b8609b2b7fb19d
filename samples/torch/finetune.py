"""Fine-tunes a language model with DDP. It outlives a rank, and hands a replacement the state.

tutti run -n 2 --respawn 1 -- python finetune.py --kill-rank 1
"""

import argparse
import gc
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from torch.nn.parallel import DistributedDataParallel

import tutti.torch

BATCH, TOKENS = 8, 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub's name or a folder")
    parser.add_argument("--text", type=Path, default=__file__, help="a UTF-8 file to learn from")
    parser.add_argument("--steps", type=int, default=30, help="how many steps to train for")
    gpu_or_cpu = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=gpu_or_cpu, help="where")
    parser.add_argument("--kill-rank", type=int, help="a rank that kills itself after step 5")
    parser.add_argument(
        "--linger", type=float, default=0, help="seconds to wait at the end for a replacement"
    )
    return parser.parse_args()


class Trainer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.device = torch.device(arguments.device)
        if self.device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        text = arguments.text.read_text(encoding="utf-8-sig")
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
        self.tokens = torch.tensor(tokenizer(text, verbose=False).input_ids, device=self.device)
        if len(self.tokens) <= TOKENS:
            raise SystemExit(f"{arguments.text} is too short; give more than {TOKENS} tokens")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
        self.model.to(self.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=5e-5)
        self.step = 0
        self.stepped_at = time.monotonic()
        self.is_doomed = False

    def catch_up(self) -> None:
        """Copies the state of the rank that is furthest on to all others."""
        steps = torch.empty(dist.get_world_size(), dtype=torch.int64)
        dist.all_gather_into_tensor(steps, torch.tensor([self.step]))
        if steps.max() == 0:
            self.is_doomed = dist.get_rank() == self.arguments.kill_rank
        elif steps.min() != steps.max():
            state = [self.model.state_dict(), self.optimizer.state_dict()]
            dist.broadcast_object_list(state, int(steps.argmax()))
            self.model.load_state_dict(state[0])
            self.optimizer.load_state_dict(state[1])
            self.step = int(steps.max())

    def train_step(self, model: DistributedDataParallel) -> None:
        numbers = torch.Generator().manual_seed(self.step)
        starts = torch.randint(len(self.tokens) - TOKENS, (BATCH, 1), generator=numbers)
        rows = (starts + torch.arange(TOKENS)).roll(-dist.get_rank(), 0)[:: dist.get_world_size()]
        batch = self.tokens[rows]
        self.optimizer.zero_grad()
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        tutti.torch.flush()  # On a GPU, only this shows that the gradients are right.
        self.optimizer.step()
        self.step += 1
        self.stepped_at = time.monotonic()
        report(f"step {self.step} with {dist.get_world_size()} ranks: loss {loss.item():.4f}")
        if self.is_doomed and self.step == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    def train(self) -> bool:
        """Returns True at the end, or False if a replacement waits to be admitted."""
        self.catch_up()
        # The ranks have the same weights, and a failed broadcast would spoil them.
        model = DistributedDataParallel(self.model, init_sync=False, broadcast_buffers=False)
        while not a_replacement_waits():
            if self.step < self.arguments.steps:
                self.train_step(model)
            elif has_all_ranks() or time.monotonic() > self.stepped_at + self.arguments.linger:
                return True
            else:
                time.sleep(0.1)
        return False

    def conclude(self) -> None:
        total = sum(weights.double().sum().item() for weights in self.model.parameters())
        totals = [0.0] * dist.get_world_size()
        dist.all_gather_object(totals, total)
        if len(set(totals)) != 1:
            raise SystemExit("the ranks' weights differ")
        report(f"all {len(totals)} ranks have the same weights")


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def has_all_ranks() -> bool:
    return bool(dist.get_world_size() == int(os.environ["WORLD_SIZE"]))


def a_replacement_waits() -> bool:
    waiting = torch.tensor([tutti.torch.replacements_waiting()])
    dist.all_reduce(waiting)
    return bool(waiting)


def main() -> None:
    trainer = Trainer(parse_arguments())
    dist.init_process_group("tutti")
    while True:
        try:
            if trainer.train():
                trainer.conclude()
                break
        except RuntimeError as error:
            if not tutti.torch.is_recoverable():
                raise
            print(f"recovering from: {error}", flush=True)
        gc.collect()  # The old DistributedDataParallel has hooks on the weights.
        tutti.torch.recover()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
