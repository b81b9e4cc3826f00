"""The processes that share a run, as `torchrun` starts them, and how they agree."""

import atexit
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from nextlook.devices import find_device
from nextlook.errors import NextlookError, NextlookWarning, UsageError, first_line

_PATIENCE = timedelta(days=1)  # for another process to decode or encode the images

_CANNOT_MEET = (
    "Between machines, the usual cause is that Gloo took the wrong network interface. On each, set "
    "GLOO_SOCKET_IFNAME to the one that reaches the others, such as eth0, and check --master-addr."
)

Value = TypeVar("Value")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Ranks:
    """This process among those of its run. All of them must call the same methods in the same order.

    By default it is alone, and nothing is sent.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on its machine
    tensor_group: "dist.ProcessGroup | None" = None  # for what lives on the training device
    message_group: "dist.ProcessGroup | None" = None
    patient_group: "dist.ProcessGroup | None" = None  # only it outwaits torch's limit on a silent process

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gathered(self, value: Value, *, patient: bool = False) -> list[Value]:
        """Every rank's value, in order."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.patient_group if patient else self.message_group)
        return values

    def mapped(self, work: Callable[[Item], Value], items: Iterable[Item], each: int = 1) -> Iterator[Value]:
        """Every item's outcome, in order and on every rank. A rank takes `each` between exchanges."""
        if self.size == 1:
            yield from map(work, items)
            return
        rest, each_now = iter(items), 1  # the first outcomes come at once
        while some := list(islice(rest, each_now * self.size)):
            with self.together(patient=True):
                own = list(map(work, some[self.rank :: self.size]))
            shares, each_now = self.gathered(own), each
            yield from (shares[at % self.size][at // self.size] for at in range(len(some)))

    def from_leader(self, value: Value) -> Value:
        """Rank 0's value."""
        held = [value]
        if self.size > 1:
            dist.broadcast_object_list(held, 0, self.message_group)
        return held[0]

    def summed(self, *values: float) -> list[float]:
        return [*values] if self.size == 1 else self._reduced(values, dist.ReduceOp.SUM)

    def largest(self, *values: float) -> list[float]:
        return [*values] if self.size == 1 else self._reduced(values, dist.ReduceOp.MAX)

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.size == 1:
            return
        for tensor in tensors:
            sent = tensor.detach().contiguous()  # kernels are stored channels last
            dist.broadcast(sent, 0, self.tensor_group)
            tensor.detach().copy_(sent)

    @contextmanager
    def together(self, *, patient: bool = False) -> Iterator[None]:
        """All leave the block at once, and a fault in one is raised in all. Nothing may be sent inside."""
        try:
            yield
        except (NextlookError, OSError, KeyboardInterrupt) as fault:
            self.gathered(fault, patient=patient)
            raise
        for other in self.gathered(None, patient=patient):
            if other is not None:
                raise other

    def _reduced(self, values: tuple[float, ...], operation: Any) -> list[float]:
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, operation, self.message_group)
        return tensor.tolist()


ALONE = Ranks()


def is_leader() -> bool:
    """Whether this is rank 0, or on its own."""
    return not _has_joined() or dist.get_rank() == 0


@contextmanager
def joined(device_name: str, shares: bool = True) -> Iterator[tuple[Ranks, torch.device]]:
    """This process's place in the run, and its device. Inside, only rank 0 gives nextlook's warnings."""
    if shares:
        _join_if_launched()
    if not shares or not _has_joined() or dist.get_world_size() == 1:
        yield ALONE, find_device(device_name)
        return
    rank, size, local_rank = dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_RANK", 0))
    # Groups of the run's own leave a caller's default group alone, whatever its backend.
    groups = [dist.new_group(backend="gloo"), dist.new_group(backend="gloo", timeout=_PATIENCE)]
    try:
        with Ranks(rank, size, local_rank, None, *groups).together():
            device = _own_device(device_name, local_rank)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        groups.insert(0, dist.new_group(backend="nccl" if device.type == "cuda" else "gloo"))
        with warnings.catch_warnings():
            if rank:
                warnings.simplefilter("ignore", NextlookWarning)
            yield Ranks(rank, size, local_rank, *groups), device
    except RuntimeError as error:
        # Gloo reports a closed connection as a plain RuntimeError.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise NextlookError(
            f"Rank {rank} lost contact with another process of the run. Start all of them again; `train` "
            "goes on with --resume. If they never met, check GLOO_SOCKET_IFNAME. PyTorch said: "
            f"{first_line(error)}"
        ) from error
    finally:
        for group in groups:
            dist.destroy_process_group(group)


def own_device(name: str) -> str:
    """Under torchrun, "cuda" is a GPU for each process."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and "LOCAL_RANK" in os.environ else name


def _has_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def _join_if_launched() -> None:
    if _has_joined() or "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return
    mend = "Start the run with torchrun, or unset RANK and WORLD_SIZE to run in one process."
    if not dist.is_available():
        raise UsageError("This build of PyTorch cannot train in several processes. Run without torchrun.")
    try:
        dist.init_process_group("gloo")
    except (ValueError, RuntimeError) as error:
        # A ValueError is of the variables that torchrun sets. Any other fault is of the network.
        mend = mend if isinstance(error, ValueError) else _CANNOT_MEET
        raise UsageError(f"Cannot join the other processes: {first_line(error)}. {mend}") from None
    # Kept for later runs: a second default group would find the first one's addresses in torchrun's store.
    atexit.register(lambda: dist.destroy_process_group() if _has_joined() else None)


def _own_device(name: str, local_rank: int) -> torch.device:
    if name == "cuda":
        return find_device(f"cuda:{local_rank}")
    if name != "cpu" and (local_rank or not name.startswith("cuda:")):
        raise UsageError(
            f"Several processes cannot share the device '{name}'. Use 'cpu', or 'cuda' for a GPU each."
        )
    return find_device(name)
