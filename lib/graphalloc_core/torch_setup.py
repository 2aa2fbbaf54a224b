"""The device and the seed of a training run, for both papers' networks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from graphalloc_core.errors import InputError


def torch_device(name: str, also_try: Callable[[torch.device], object] | None = None) -> torch.device:
    """The device of this name. "auto" is a GPU if both torch and `also_try` can use one, and else the CPU."""
    try:
        device = torch.device("cuda" if name == "auto" else name)
        if also_try is not None and device.type != "cpu":
            also_try(device)
        torch.zeros(1, device=device).item()
    except Exception as error:  # Each build of torch and DGL has its own class for this.
        if name == "auto":
            return torch.device("cpu")
        cause = str(error).partition("\n")[0]
        raise InputError(f"device: {name!r} cannot be used ({cause}). Choose 'auto' or 'cpu'.") from None
    return device


@contextmanager
def seeded(seed: int, *, one_thread: bool = False) -> Iterator[None]:
    """Seed torch without disturbing the caller's random numbers, and without starting an unused GPU."""
    gpus, threads = torch.cuda.device_count() if torch.cuda.is_initialized() else 0, torch.get_num_threads()
    with torch.random.fork_rng(range(gpus)):
        for generator in torch.default_generator, *torch.cuda.default_generators[:gpus]:
            generator.manual_seed(int(seed))
        if one_thread:
            torch.set_num_threads(1)
        try:
            yield
        finally:
            if one_thread:
                torch.set_num_threads(threads)
