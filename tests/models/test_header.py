from pathlib import Path

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rigs.files import WORDS, write_model
from tuner.models.header import UnreadableModel, read_header


def test_the_header_agrees_with_the_gguf_library():
    path = write_model(Path("m.gguf"), keys={"a.float": 0.5, "a.bool": True, "a.text": "é"})
    header, theirs = read_header(path), gguf.GGUFReader(path)
    assert header.shapes == {tensor.name: tuple(tensor.shape) for tensor in theirs.tensors}
    assert header.tokens == [word.encode() for word in WORDS]
    assert header.metadata == {
        name: field.contents()
        for name, field in theirs.fields.items()
        if field.types[0] != gguf.GGUFValueType.ARRAY and not name.startswith("GGUF.")
    }
    assert header.is_complete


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


@given(st.integers(4, 400), st.binary(min_size=1, max_size=8))
def test_a_damaged_header_is_read_or_refused_but_never_crashes(offset, junk):
    data = bytearray(write_model(Path("m.gguf"), tokens=WORDS[:3]).read_bytes())
    data[offset : offset + len(junk)] = junk
    Path("m.gguf").write_bytes(data)
    try:
        size = read_header(Path("m.gguf")).size_bytes
    except UnreadableModel:
        return
    assert size == len(data)
