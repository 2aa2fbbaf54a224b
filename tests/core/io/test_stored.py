import numpy as np
import pytest
import safetensors.numpy

from graphalloc_core.errors import InputError
from graphalloc_core.io import stored

FIRST = stored.StoredFormat("graphalloc-toy", 1, "a toy", "Make it again.")
ARRAYS = {"a": np.arange(3.0), "b": np.ones((2, 2), np.int32).T, "none": np.empty(0), "one": np.array(True)}


def flips(content):
    for bit in range(8 * len(content)):
        yield content[: bit // 8] + bytes([content[bit // 8] ^ 1 << bit % 8]) + content[bit // 8 + 1 :]


def test_arrays_and_metadata_come_back_and_can_be_changed(tmp_path):
    FIRST.save(tmp_path / "a", ARRAYS, {"kind": "test"})
    arrays, metadata = FIRST.load(tmp_path / "a")
    np.testing.assert_equal(arrays, ARRAYS)
    assert metadata["kind"] == "test" and arrays["a"].flags.writeable
    assert list(FIRST.load(tmp_path / "a", only="b".__eq__)[0]) == ["b"]


def test_arrays_come_back_in_one_order_so_that_they_hash_alike_in_every_process(tmp_path):
    FIRST.save(tmp_path / "a", {name: np.zeros(1) for name in "hgfedcba"}, {})
    assert "".join(FIRST.load(tmp_path / "a")[0]) == "abcdefgh"


def test_every_flipped_bit_of_an_array_file_is_refused(tmp_path):
    FIRST.save(tmp_path / "a", {"a": np.arange(2.0)}, {})
    for content in flips((tmp_path / "a").read_bytes()):
        (tmp_path / "b").write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            FIRST.load(tmp_path / "b")


def test_a_sealed_file_of_any_format_notices_a_flip_in_its_data(tmp_path):
    (tmp_path / "a").write_text(f"data {stored.UNSEALED}")
    stored.seal(tmp_path / "a")
    stored.verify(tmp_path / "a", "")
    sealed = (tmp_path / "a").read_bytes()
    for data in flips(sealed[:5]):
        (tmp_path / "a").write_bytes(data + sealed[5:])
        with pytest.raises(InputError, match="damaged or cut off. Again."):
            stored.verify(tmp_path / "a", "Again.")


def test_a_file_with_no_checksum_passes_through_each_migration_in_turn(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "a", {"format": FIRST.name, "version": "1"})
    steps = {1: lambda old: ({"b": old[0]["a"] + 1}, old[1]), 2: lambda old: ({"c": old[0]["b"] * 3}, old[1])}
    third = stored.StoredFormat(FIRST.name, 3, "a toy", "", steps)
    assert third.load(tmp_path / "a", only="c".__eq__)[0] == {"c": 6}


@pytest.mark.parametrize(
    ("version", "message"), [(2, "Upgrade"), (0, "no format version"), ("x", "no format")]
)
def test_an_unknown_version_is_refused(version, message):
    with pytest.raises(InputError, match=message):
        FIRST.upgraded({}, version, "a")
