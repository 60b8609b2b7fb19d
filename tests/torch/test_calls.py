"""Each call, against what one process computes from all ranks' inputs."""

import functools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import run_ranks
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh

import tutti.torch

N = 3
LAYOUTS = {
    "contiguous": lambda tensor: tensor.clone(),
    "transposed": lambda tensor: tensor.t().contiguous().t(),
    "with gaps": lambda tensor: tensor.repeat_interleave(2, dim=1)[:, ::2],
}


def values(rank, rows=2, device="cpu", part=0):
    numbers = torch.Generator().manual_seed(rank * 100 + part)
    return torch.randint(1, 5, (rows, 3), generator=numbers).float().to(device)


def check(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_device=False)


def check_collectives(rank, device, layout, is_async):
    def given(who, rows=2, part=0):
        return layout(values(who, rows, device, part))

    def blank(rows=2):
        return layout(torch.full((rows, 3), -1.0, device=device))

    def call(function, *arguments, **options):
        if work := function(*arguments, **options, async_op=is_async):
            work.wait()

    each = [values(who) for who in range(N)]
    call(dist.all_reduce, out := given(rank))
    check(out, sum(each))
    call(dist.broadcast, out := given(rank), 1)
    check(out, each[1])
    call(dist.reduce, out := given(rank), 2)
    check(out, sum(each) if rank == 2 else each[rank])
    call(dist.all_gather_into_tensor, out := blank(2 * N), given(rank))
    check(out, torch.cat(each))
    outs = [blank() for _ in range(N)]
    call(dist.gather, given(rank), outs if rank == 1 else None, 1)
    check(outs, each if rank == 1 else [blank()] * N)
    call(dist.scatter, out := blank(), [given(i) for i in range(N)] if rank == 2 else None, 2)
    check(out, each[rank])
    call(dist.reduce_scatter_tensor, out := blank(), given(rank, 2 * N))
    check(out, sum(values(who, 2 * N) for who in range(N)).chunk(N)[rank])
    call(dist.all_to_all_single, out := blank(2 * N), given(rank, 2 * N))
    check(out, torch.cat([values(who, 2 * N).chunk(N)[rank] for who in range(N)]))

    for rows in ([2] * N, list(range(N))):  # The second has an empty tensor.
        call(dist.all_gather, outs := [blank(n) for n in rows], given(rank, rows[rank]))
        check(outs, [values(who, n) for who, n in enumerate(rows)])
        parts = [given(rank, n, part) for part, n in enumerate(rows)]
        theirs = [values(who, rows[rank], part=rank) for who in range(N)]
        call(dist.reduce_scatter, out := blank(rows[rank]), parts)
        check(out, sum(theirs))
        call(dist.all_to_all, outs := [blank(rows[rank]) for _ in range(N)], parts)
        check(outs, theirs)
        out = blank(N * rows[rank])
        call(dist.all_to_all_single, out, layout(torch.cat(parts)), [rows[rank]] * N, rows)
        check(out, torch.cat(theirs))
    call(dist.barrier)


def test_collectives_in_each_layout(device):
    def body(rank):
        for layout in LAYOUTS.values():
            for is_async in (False, True):
                check_collectives(rank, device, layout, is_async)

    run_ranks(N, body)


def test_each_dtype_and_op(device):
    ordered = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
    }
    bitwise = {
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    floats = torch.float16, torch.bfloat16, torch.float32, torch.float64
    integers = torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64

    def body(rank):
        for dtype in (*floats, *integers):
            each = [(values(who, 8) - 1).to(dtype) for who in range(N)]
            for op, function in (ordered if dtype in floats else ordered | bitwise).items():
                dist.all_reduce(out := each[rank].to(device, copy=True), op)
                check(out, functools.reduce(function, each))
        each = [torch.complex(values(who), values(who, part=1)) for who in range(N)]
        dist.all_reduce(out := each[rank].to(device, copy=True))
        check(out, sum(each))
        dist.all_reduce(out := torch.full((4,), 3.0 * rank, device=device), ReduceOp.AVG)
        check(out, torch.full((4,), 3.0))
        dist.all_reduce(out := values(rank, device=device), dist._make_nccl_premul_sum(0.5))
        check(out, sum(values(who) for who in range(N)) / 2)
        dist.broadcast(out := values(rank, device=device).to(torch.float8_e4m3fnuz), 1)
        check(out.float(), values(1))

    run_ranks(N, body)


def test_coalesced_calls(device):
    def body(rank):
        world = dist.group.WORLD
        total = [sum(values(who, N, part=part) for who in range(N)) for part in (0, 1)]
        own = [values(rank, N, device, part) for part in (0, 1)]
        check(functional.all_reduce_coalesced(own, "sum", world), total)
        scattered = functional.reduce_scatter_tensor_coalesced(own, "sum", [0, 0], world)
        check(scattered, [whole.chunk(N)[rank] for whole in total])
        check(functional.all_gather_into_tensor_coalesced(scattered, world), total)
        own = [LAYOUTS["with gaps"](tensor) for tensor in own]
        with dist._coalescing_manager(device=own[0].device):
            for tensor in own:
                dist.all_reduce(tensor)
        check(own, total)

    run_ranks(N, body)


def test_messages(device):
    def body(rank):
        if rank < 2:  # Before any collective, and with no help from rank 2.
            out = values(rank, device=device)
            dist.send(out, 1) if rank == 0 else dist.recv(out, 0)
            check(out, values(0))
        after, before = (rank + 1) % N, (rank - 1) % N
        for layout in LAYOUTS.values():
            own, out = (layout(values(who, 200_000, device)) for who in (rank, N))
            ring = [dist.P2POp(dist.isend, own, after), dist.P2POp(dist.irecv, out, before)]
            for work in dist.batch_isend_irecv(ring):
                work.wait()
            check(out, values(before, 200_000))
        if rank != 0:
            dist.send(torch.tensor([rank]), 0, tag=rank)
        for tag in (2, 1) if rank == 0 else ():
            assert dist.recv(out := torch.tensor([0]), tag=tag) == tag == out.item()

    run_ranks(N, body)


def test_sparse_sums(device):
    def sparse(rank):
        rows = torch.tensor([[3, 1, 3, 0][: 2 * rank]], dtype=torch.int64)
        return torch.sparse_coo_tensor(rows, values(rank, 2 * rank), (5, 3), check_invariants=True)

    def body(rank):
        dist.all_reduce(out := sparse(rank).to(device))
        check(out.to_dense(), sum(sparse(who).to_dense() for who in range(N)))
        with pytest.raises(dist.DistBackendError, match="shape and dtype"):
            dist.all_reduce(torch.zeros(4, 1 + rank).to_sparse())

    run_ranks(N, body)


def test_a_callback_may_wait_for_a_future_of_its_own(device):
    def sum_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    def body(rank):
        own = LAYOUTS["transposed"](values(rank, device=device))
        summed = dist.all_reduce(own, async_op=True).get_future().then(sum_again).wait()
        check(summed, N * sum(values(who) for who in range(N)))

    run_ranks(N, body)


def test_works_that_nobody_awaits_finish_and_let_go(device):
    def body(rank):
        outs = [torch.zeros(2, 3, device=device) for _ in range(N)]
        own = values(rank, device=device)
        dist.all_gather(outs, own, async_op=True)
        dropped = weakref.ref(own)
        del own
        tutti.torch.flush()
        assert dropped() is None
        if device == "cuda":
            torch.cuda.synchronize()
        check(outs, [values(who) for who in range(N)])

    run_ranks(N, body)


def test_groups_meshes_and_threads(device):
    def body(rank):
        mesh = init_device_mesh(device, (2, 2))

        def sum_along(dimension):
            for _ in range(20):
                out = torch.tensor([rank])
                dist.all_reduce(out, group=mesh.get_group(dimension))
            return out.item()

        with ThreadPoolExecutor() as threads:
            assert list(threads.map(sum_along, (0, 1))) == [2 + rank % 2 * 2, 1 + rank // 2 * 4]
        dist.all_reduce(out := torch.tensor([rank], device=device), group=mesh.get_group(0))
        assert out.item() == 2 + rank % 2 * 2
        dist.all_gather_object(names := [None] * 4, f"rank {rank}")
        assert names == [f"rank {who}" for who in range(4)]

    run_ranks(4, body, **({"device_id": torch.device("cuda:0")} if device == "cuda" else {}))


@pytest.mark.parametrize("world", ["gloo", "cpu:tutti,cuda:gloo"])
def test_beside_another_backend(world):
    def body(rank):
        pair = dist.new_group([1, 2], backend="tutti")
        dist.all_reduce(out := torch.tensor([rank]))
        assert out.item() == 3
        if rank == 1:
            with pytest.raises(dist.DistBackendError) as raised:
                dist.all_reduce(out, group=pair)
            assert raised.value.culprits == [2]
        if rank == 2:
            pair.abort()

    run_ranks(N, body, world)


def test_a_wait_lets_other_threads_run_and_its_timeout_leaves_the_work(device):
    def body(rank):
        out = torch.tensor([rank])
        if rank == 1:
            dist.recv(out, 0)
            return dist.send(out + 5, 0)
        work = dist.irecv(out, 1)
        with pytest.raises(dist.DistBackendError, match="goes on"):
            work.wait(timedelta(milliseconds=5))
        threading.Timer(0.1, dist.send, (torch.tensor([2]), 1)).start()
        work.wait()
        assert out.item() == 7

    run_ranks(2, body)


def test_bad_input_is_refused_and_the_group_goes_on(device):
    def body(rank):
        own = values(rank, device=device)
        world = dist.group.WORLD
        for call, remedy in [
            (lambda: dist.all_reduce(own[:1].expand(2, 3)), "pass a clone"),
            (lambda: dist.all_reduce(own.to(torch.float8_e4m3fnuz)), "wider dtype"),
            (lambda: dist.all_reduce(own, ReduceOp.BAND), "bit_and"),
            (lambda: dist.all_gather([own], own), "one for each of the 2 ranks"),
            (lambda: dist.all_to_all_single(own, own.clone(), [1, 2], [1, 1]), "add up to 2"),
            (lambda: world.allreduce([own, own]), "a call for each"),
            (lambda: world.broadcast(own, 7), "root 7"),
        ]:
            with pytest.raises(dist.DistBackendError, match=remedy) as raised:
                call()
            assert raised.value.code == "invalid_argument"
        dist.all_reduce(own)
        check(own, values(0) + values(1))

    run_ranks(2, body)
