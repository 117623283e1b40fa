"""A worker that starts a second CPU rank itself, and answers as worker.py does."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist

from options import Options, parse_options
from worker import Step, serve

RANKS = 2

# From the worker's mode, its options and the rank.
MakeStep = Callable[[str, Options, int], Step]


def join(make_step: MakeStep, rank: int, store: str) -> tuple[Step, Options]:
    mode, _, *flags = sys.argv[1:]
    options = parse_options("gpt", flags)
    torch.set_num_threads(options.threads)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    return make_step(mode, options, rank), options


def follow(make_step: MakeStep, store: str, orders: Connection, inherited: Connection) -> None:
    inherited.close()  # so that the end of the first rank ends the orders
    step, _ = join(make_step, 1, store)
    while orders.recv():
        step()


def serve_on_two_ranks(make_step: MakeStep) -> None:
    # PyTorch has no threads yet, and a forked rank does not have to import it again.
    context = multiprocessing.get_context("fork")
    theirs, ours = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store"
        second = context.Process(target=follow, args=(make_step, store, theirs, ours), daemon=True)
        second.start()
        own_step, options = join(make_step, 0, store)

        def step() -> float:
            ours.send(True)
            return own_step()

        serve(step, options)
        ours.send(False)
        second.join()
        dist.destroy_process_group()
