"""Times spectune's header reader against `gguf.GGUFReader`, on one file and in turns.

python -m benchmarks.headers [--tokens 152064] [--rounds 3] [MODEL.gguf]
"""

import argparse
import random
import statistics
import string
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np

from tuner.models.header import Header, read_header

_LEAST_RATIO = 20
_TENSORS = 400


def write_vocabulary(path: Path, size: int) -> Path:
    """As in a Qwen model: about one merge for each token."""
    rng = random.Random(0)
    tokens = ["".join(rng.choices(string.ascii_letters, k=rng.randint(2, 14))) for _ in range(size)]
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * size)
    writer.add_token_merges([f"{token[0]} {token[1:]}" for token in tokens[256:]])
    for index in range(_TENSORS):
        writer.add_tensor(f"blk.{index}.attn_norm.weight", np.ones(32, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def agree(ours: Header, theirs: gguf.GGUFReader) -> bool:
    scalars = {
        key: field.contents()
        for key, field in theirs.fields.items()
        if field.types[0] != gguf.GGUFValueType.ARRAY and not key.startswith("GGUF.")
    }
    tokens = theirs.fields["tokenizer.ggml.tokens"].contents()
    return (
        ours.metadata == scalars
        and [token.decode() for token in ours.tokens] == tokens
        and ours.shapes == {tensor.name: tuple(tensor.shape) for tensor in theirs.tensors}
        and ours.tensor_types == {tensor.name: tensor.tensor_type for tensor in theirs.tensors}
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="default: a generated file")
    parser.add_argument("--tokens", type=int, default=152_064)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios, agreements = [], []
    with tempfile.TemporaryDirectory() as scratch:
        path = args.model or write_vocabulary(Path(scratch, "model.gguf"), args.tokens)
        for _ in range(args.rounds):
            started = time.perf_counter()
            ours = read_header(path)  # past the cache
            between = time.perf_counter()
            theirs = gguf.GGUFReader(path)
            our_seconds, their_seconds = between - started, time.perf_counter() - between
            ratios.append(their_seconds / our_seconds)
            agreements.append(agree(ours, theirs))
            del theirs
            print(f"spectune {our_seconds:.3f} s, GGUFReader {their_seconds:.2f} s")
    ratio = statistics.median(ratios)
    print(
        f"{len(ours.tokens):,} tokens: {ratio:.0f} times as fast (median; at least {_LEAST_RATIO} "
        f"is wanted). The readers {'agree' if all(agreements) else 'DISAGREE'}."
    )
    return 0 if all(agreements) and ratio >= _LEAST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
