import pytest

from tests.rigs.exported import export, profile_with
from tuner import InputError


def entries(flags):
    text = export(profile_with(f"/s {flags}"), "preset").text
    return text.partition("[tuned]\n")[2].splitlines()


def test_flags_become_keys_and_the_last_of_a_repeated_one_wins():
    flags = "-m /m --top_k 3 -ngl 9 --jinja --mmap -s -1 -a -x --gpu-layers 5 --no-mmap"
    assert entries(flags) == [
        *("model = /m", "top-k = 3", "gpu-layers = 5", "jinja = true", "no-mmap = true"),
        *("seed = -1", "alias = -x"),
    ]


def test_repeated_tensor_overrides_are_all_kept_in_order():
    assert entries("-ot a=CUDA0 --override-tensor b=CPU") == ["override-tensor = a=CUDA0,b=CPU"]


def test_what_no_key_can_hold_moves_to_the_routers_command():
    argv = "numactl -N 0 /llama serve -m /m --port 81"
    document = export(profile_with(argv, env={"A": "1"}, server_index=3), "preset")
    assert document.text.endswith("[tuned]\nmodel = /m\n")
    start = "A=1 numactl -N 0 /llama serve --models-preset FILE --port 81"
    assert start in document.text
    assert start in document.notes[0]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("-m '/c#/m'", "# starts a comment"),
        ("--samplers 'top_k;temperature'", "; starts a comment"),
        ("-m '/m\nhost = 0.0.0.0'", "one line"),
        ("-m '/m '", "no space at its ends"),
        ("--control-vector-layer-range 1 2", "one value"),
        ("-l 1+1 --logit-bias 2+1", "repeated"),
    ],
)
def test_a_value_that_the_router_would_misread_is_refused(flags, why):
    with pytest.raises(InputError, match=why):
        entries(flags)
