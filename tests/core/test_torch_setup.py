import pytest
import torch

from graphalloc_core.errors import InputError
from graphalloc_core.torch_setup import seeded, torch_device


def test_a_seed_repeats_and_leaves_the_caller_s_numbers_and_threads():
    state, threads, drawn = torch.get_rng_state(), torch.get_num_threads(), []
    torch.set_num_threads(2)
    for seed in 1, 1, 2:
        with seeded(seed, one_thread=True):
            assert torch.get_num_threads() == 1
            drawn.append(torch.rand(1).item())
    after = torch.get_num_threads()
    torch.set_num_threads(threads)
    assert drawn[0] == drawn[1] != drawn[2]
    assert after == 2 and torch.equal(state, torch.get_rng_state())


def test_auto_falls_to_the_cpu_where_a_named_device_is_refused():
    def unable(device):
        raise RuntimeError("built without it\nStack trace:")

    assert torch_device("auto", unable) == torch.device("cpu")
    with pytest.raises(InputError, match=r"^device: 'cuda' cannot be used \(built without it\)"):
        torch_device("cuda", unable)


@pytest.mark.parametrize("name", ["abacus", "meta", "cuda:99", None])
def test_a_device_that_cannot_compute_is_refused(name):
    with pytest.raises(InputError, match="Choose 'auto' or 'cpu'"):
        torch_device(name)
