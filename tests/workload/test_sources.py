import gzip
import io
import json
import os
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rigs.processes import needs_posix
from tests.rigs.workloads import SHAPES, load, load_records
from tuner import InputError
from tuner.workload import json_files, limits

RECORDS = [
    {"prompt": 'Say "café",\nthen\u2028stop.', "temperature": 0.5, "max_tokens": 9},
    {"prompt": "two; three"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
TABLE = 'prompt,temperature,max_tokens\n"Say ""café"",\nthen\u2028stop.",0.5,9\ntwo; three,,\n'


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def load_bytes(content, name="saved"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load(name)


SAVED = {
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "objects in a row": "".join(json.dumps(record, indent=2) for record in RECORDS),
    "commas after lines": LINES.replace("\n", ",\n"),
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES.split("\n")),
    "camel case": LINES.replace("max_tokens", "maxTokens"),
    "pandas": LINES.replace('three"', 'three", "temperature": NaN'),
    "gzip": gzip.compress(LINES.encode(), mtime=0),
    "gzip of UTF-16": gzip.compress(LINES.encode("utf-16"), mtime=0),
    "zip": zipped({f"{n}.json": json.dumps(record) for n, record in enumerate(RECORDS)}),
    "csv": TABLE,
    "csv from Excel": TABLE.replace("\n", "\r\n").encode("utf-8-sig") + b",,\r\n",
    "csv with semicolons": 'sep=;\nPrompt;Temperature;Max Tokens;Notes\n"Say ""café"",\n'
    'then\u2028stop.";0,5;9;mine\n"two; three";;;\n',
    "tabs in UTF-16": 'prompt\ttemperature\tmax_tokens\n"Say ""café"",\nthen\u2028stop."\t0.5\t9\n'
    "two; three\t\t\n".encode("utf-16"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_the_same_records_have_the_same_digest_in_any_file(kind):
    clean, saved = load_bytes(LINES), load_bytes(SAVED[kind])
    assert (saved.digest, saved.records, saved.skipped) == (clean.digest, 2, ())
    assert [r.body for r in saved.requests] == [r.body for r in clean.requests]
    assert len({request.id for request in saved.requests}) == 2


@pytest.mark.parametrize("size", [1, 2, 7])
def test_where_a_read_happens_to_end_changes_nothing(size, monkeypatch):
    content = json.dumps([record for record, _ in SHAPES.values()], indent=1)
    whole = load_bytes(content)
    monkeypatch.setattr(json_files, "_MOST_READ", size)
    assert load_bytes(content) == whole
    with pytest.raises(InputError, match="at line 2, column 31"):
        load_bytes('{"prompt": "a"}\n{"prompt": "b"}{"prompt": "c" "d"}')


def test_a_single_column_keeps_its_commas():
    (request,) = load_bytes("prompt\nOne, two; three\n").requests
    assert request.text == "One, two; three"


def test_code_in_a_table_keeps_its_spaces_and_padding_does_not():
    table = 'prompt,input_prefix,input_suffix\n"  if a:\n    ",,\n,"b = "," + 1"\n padded ,,\n'
    records = [{"prompt": "  if a:\n    "}, {"input_prefix": "b = ", "input_suffix": " + 1"}]
    assert load_bytes(table).digest == load_records([*records, {"prompt": "padded"}]).digest


@pytest.mark.parametrize("row", ["{}\n", "{},note\n"])
def test_rows_above_the_heading_are_named_and_a_title_is_not(row):
    workload = load_bytes("My tests\n" + "".join(map(row.format, ["apple", "prompt", "zebra"])))
    assert [request.text for request in workload.requests] == ["zebra"]
    assert [(each.what, each.why) for each in workload.skipped] == [
        ("1 record (line 2)", "it is above the heading")
    ]


@needs_posix
def test_a_pipe_is_read():
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[LINES.encode()], daemon=True)
    writer.start()
    assert load("pipe").digest == load_bytes(LINES).digest


@needs_posix
def test_a_folder_gives_one_prompt_for_each_file_and_names_the_rest():
    files = {
        "a.txt": "One\r\nprompt\r\n".encode("utf-16"),
        "code/b.py": b"    pass\n",
        "more.jsonl": b'{"prompt": "c"}',
        "empty.txt": b"\n",
        "logo.png": b"\x89PNG\r\n",
        ".DS_Store": b"Bud1",
    }
    for name, content in files.items():
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_bytes(content)
    os.mkfifo("mine/pipe")
    workload = load("mine")
    assert {(r.id, r.text, r.category) for r in workload.requests} == {
        ("a.txt", "One\nprompt", None),
        ("code/b.py", "    pass", "code"),
        ("more.jsonl line 1", "c", None),
    }
    assert [skipped.what for skipped in workload.skipped] == [
        "2 records (.DS_Store; pipe)",
        "1 record (empty.txt)",
        "1 record (logo.png)",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,category\na,b\nhello, world,c\n", "line 3: it has 3 cells .* double quotes"),
        ("prompt,category\ntwo\nlines,b\n", "line 2: it has 1 cell"),
        ('prompt,category\n"open,b\nc,d\n', "line 2: its quotes do not pair up"),
        ("prompt,Prompt\na,b\n", "two columns are named `prompt`"),
        ("prompt;max_tokens\na;1.000\n", "line 2: .*two ways"),
        ('{"prompt": "a"}\n{"prompt": "b", "prompt": "c"}', "line 2: it has 'prompt' twice"),
        ("name,age\nx,1\n", "no line at its top names a `prompt` column"),
        ('[{"prompt": "a"},\n', "the file ends before"),
        (gzip.compress(LINES.encode(), mtime=0)[:-9], "damaged or incomplete"),
        (zipped({"[Content_Types].xml": ""}), "Save it as CSV"),
        (b"PAR1\x15", "Parquet"),
        (b'{"prompt": "a"}\n' * 9000 + b'{"prompt": "\xe9"}', r"not Unicode text \(line 9001\)"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        load_bytes(content)


LONG = json.dumps({"prompt": "a" * 2000})
SESSION = '{"type": "session", "harness": "x"}\n' + '{"type": "message", "message": {}}\n' * 50


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("MOST_BYTES", LONG, "after decompression"),
        ("MOST_BYTES", gzip.compress(LONG.encode()), "after decompression"),
        ("MOST_BYTES", zipped({"a.txt": "a" * 600, "b.txt": "b" * 600}), "after decompression"),
        ("MOST_RECORDS", '{"prompt": "a"}' * 1001, "1,000 records"),
        ("MOST_FILES", zipped({f"{n}.txt": "a" for n in range(1001)}), "1,000 files"),
        ("MOST_RECORD_CHARACTERS", LONG, "line 1 is over the limit .* for a record"),
        ("MOST_RECORD_CHARACTERS", LONG[:-2], "line 1 is over the limit"),
        ("MOST_RECORD_CHARACTERS", 'prompt\n"' + "a\n" * 600, "line 2 is over the limit"),
        ("MOST_RECORD_CHARACTERS", zipped({"a.txt": LONG}), "a.txt is over the limit"),
        ("MOST_RECORD_CHARACTERS", "prompt," + "a" * 1001, "line 1 is over the limit"),
        ("MOST_RECORD_CHARACTERS", SESSION, "is over the limit"),
        ("MOST_RECORD_MARKS", json.dumps({"prompt": "a", "b": [[]] * 600}), "1,000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("MOST") else "",
)
def test_each_limit_is_enforced_and_stated(limit, content, message, monkeypatch):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(InputError, match=message):
        load_bytes(content)


def test_nesting_is_allowed_up_to_its_limit():
    def nested(levels):
        return '{"prompt": "a", "b": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    assert load_bytes(nested(limits.MOST_DEPTH)).records == 1
    for levels in (limits.MOST_DEPTH + 1, 100_000):
        with pytest.raises(InputError, match="line 1 is nested deeper than the limit of 64"):
            load_bytes(nested(levels))


def check_loads_or_is_refused(action):
    with suppress(InputError):
        workload = action()
        assert workload.estimated_context_tokens > 0
        for request in workload.requests:
            json.dumps([request.body, request.id], ensure_ascii=False).encode()
            assert request.earlier_turns is None or request.earlier_turns.max_tokens == 1


@settings(max_examples=200)
@given(st.sampled_from(list(SAVED.values())), st.data())
def test_a_file_with_damaged_bytes_loads_or_is_refused(content, data):
    damaged = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(damaged)))
        damaged[at : at + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    check_loads_or_is_refused(lambda: load_bytes(bytes(damaged)))


ODD_VALUES = [None, True, 0, -1, 1e30, "", "x", "\ud83d", "[1]", [], [None], ["x"], [{}], {}]


def slots_of(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots_of(value[key])


@settings(max_examples=300)
@given(st.sampled_from(list(SHAPES)), st.sampled_from(list(SHAPES)), st.data())
def test_a_record_with_odd_values_or_another_shapes_keys_loads_or_is_refused(shape, other, data):
    record, donor = json.loads(json.dumps([SHAPES[shape][0], SHAPES[other][0]]))
    if isinstance(record, dict) and isinstance(donor, dict) and data.draw(st.booleans()):
        key = data.draw(st.sampled_from(list(donor)))
        record[key] = donor[key]
    holder, key = data.draw(st.sampled_from(list(slots_of(record))))
    holder[key] = data.draw(st.sampled_from(ODD_VALUES))
    check_loads_or_is_refused(lambda: load_records([record]))
