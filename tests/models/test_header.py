import os
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rigs.files import WORDS, write_headed, write_model
from tuner.core.errors import InputError
from tuner.models.discovery import find_neighbours
from tuner.models.header import UnreadableModel, parse_header, read_header
from tuner.models.model import open_model
from tuner.models.shape import shape_of

Kind = gguf.GGUFValueType


def start(tensors=0, keys=1):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def name(text=b"k"):
    return struct.pack("<Q", len(text)) + text


def array(kind, count):
    return name() + struct.pack("<IIQ", Kind.ARRAY, kind, count)


def test_the_header_agrees_with_the_gguf_library():
    writer = gguf.GGUFWriter("m.gguf", "llama")
    for kind in set(Kind) - {Kind.ARRAY}:
        writer.add_key_value(f"a.{kind.name}", "é" if kind == Kind.STRING else 1, kind)
    writer.add_array("a.layers", [2, 5, 9])
    writer.add_token_list(tokens := [*WORDS, "é", "\0", "x" * 2**21])
    writer.add_token_scores([0.5] * len(tokens))
    writer.add_custom_alignment(64)
    for kind in map(gguf.GGMLQuantizationType.__getitem__, ("F16", "Q8_0", "Q4_K")):
        row = np.zeros((32, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        writer.add_tensor(kind.name, row, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    header, theirs = read_header(Path("m.gguf")), gguf.GGUFReader("m.gguf")
    assert header.shapes == {tensor.name: tuple(tensor.shape) for tensor in theirs.tensors}
    assert header.tensor_types == {tensor.name: tensor.tensor_type for tensor in theirs.tensors}
    assert header.tensor_bytes == {tensor.name: tensor.n_bytes for tensor in theirs.tensors}
    assert [t.decode() for t in header.tokens] == theirs.fields["tokenizer.ggml.tokens"].contents()
    assert header.arrays["a.layers"] == (2, 5, 9)
    assert header.metadata == {
        key: field.contents()
        for key, field in theirs.fields.items()
        if field.types[0] != Kind.ARRAY and not key.startswith("GGUF.")
    }
    assert header.is_complete


def test_a_header_reads_the_same_in_chunks_of_any_size():
    data = write_model(Path("m.gguf")).read_bytes()
    chunks = (data[offset : offset + 3] for offset in range(0, len(data), 3))
    assert parse_header(chunks, len(data)) == parse_header(iter([data]), len(data))
    assert next(chunks, None) is not None


def test_an_unknown_tensor_type_is_sized_from_the_offsets():
    path = write_model(Path("m.gguf"))
    known = read_header(path)
    shape = struct.pack("<IQQ", 2, 32, 8)
    path.write_bytes(path.read_bytes().replace(shape + b"\0", shape + b"\xfa"))
    with pytest.raises(ValueError, match="250"):
        gguf.GGUFReader(path)
    model = open_model(path)
    assert (model.header.tensor_bytes, model.header.is_complete) == (known.tensor_bytes, True)
    assert model.quant_name == "type 250"


def test_a_file_cut_in_its_tensors_is_incomplete():
    path = write_model(Path("m.gguf"))
    path.write_bytes(path.read_bytes()[:-1])
    assert not read_header(path).is_complete


@pytest.mark.parametrize(
    ("length", "message"), [(0, "not a GGUF"), (4, "damaged"), (30, "damaged"), (900, "damaged")]
)
def test_a_file_cut_in_its_header_is_unreadable(length, message):
    path = write_model(Path("m.gguf"))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UnreadableModel, match=message):
        read_header(path)


def write_sparse(head):
    """Followed by 8 GiB of zeros, so that no length is refused for passing the end of the file."""
    if os.name == "nt":
        pytest.skip("Windows would write every zero to the disk")
    Path("m.gguf").write_bytes(head)
    os.truncate("m.gguf", 8 << 30)
    return Path("m.gguf")


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (start(tensors=10**8), "tensors, over the limit of 100,000"),
        (start(keys=10**8), "keys, over the limit of 10,000"),
        (start() + struct.pack("<Q", 1025), "name, over the limit of 1,024"),
        (start() + name() + struct.pack("<IQ", Kind.STRING, 2**31), "string, over the limit"),
        (start() + array(Kind.STRING, 10**9), "array, over the limit of 4,000,000"),
        (
            start(keys=2) + array(Kind.STRING, 1) + name() + array(Kind.STRING, 4_000_000),
            "strings in its arrays",
        ),
        (start() + array(Kind.STRING, 2) + struct.pack("<Q", 2**64 - 1), "bytes of header"),
        (start() + array(Kind.ARRAY, 1), "array inside an array"),
        (start(1, 0) + name() + struct.pack("<I", 5), "dimensions"),
        (start() + name(b"split.count") + struct.pack("<II", Kind.UINT32, 1001), "shards"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_past_a_limit_is_refused_by_name(head, message):
    with pytest.raises(InputError, match=message):
        open_model(write_sparse(head))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_a_huge_header_exits_2_under_a_memory_cap():
    path = write_sparse(start() + array(Kind.STRING, 4_000_000) + struct.pack("<Q", 2**32))
    command = ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh", sys.executable, "-m", "tuner"]
    root = str(Path(__file__).parents[2])
    env = {**os.environ, "PYTHONPATH": root, "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run([*command, path, "--dry-run"], env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "over the limit" in result.stderr


EDGES = [struct.pack("<Q", number) for number in (0, 1, 9, 2**31, 2**32 - 1, 2**63, 2**64 - 1)]
KINDS = [bytes([kind]) for kind in Kind]
EDIT = st.tuples(
    st.integers(4, 760),
    st.sampled_from([None, None, None, 0, 5, 10**6]),  # how much it replaces; None is its length
    st.one_of(st.binary(max_size=8), st.sampled_from(EDGES), st.sampled_from(KINDS)),
)


@settings(max_examples=200)
@given(st.lists(EDIT, min_size=1, max_size=3))
def test_a_mutated_header_is_used_or_refused_but_never_crashes(edits):
    sound = open_model(write_headed(Path("sound.gguf"), tokens=WORDS[:3]))
    data = bytearray(sound.path.read_bytes())
    for offset, length, junk in edits:
        data[offset : offset + (len(junk) if length is None else length)] = junk
    Path("mutant.gguf").write_bytes(data)
    found = find_neighbours(sound)
    mentions = [each.path for each in (*found.quants, *found.drafters)]
    assert mentions.count(os.path.abspath("mutant.gguf")) + len(found.skipped) == 1
    try:
        mutant = open_model(Path("mutant.gguf"))
    except InputError:
        return
    assert find_neighbours(mutant).quants[0].size_bytes == len(data)
    assert shape_of(mutant).input_bytes >= 0
