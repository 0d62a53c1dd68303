"""The machine and workload models, fitted to launches whose times follow known laws."""

from dataclasses import replace

import numpy as np
import pytest

from tests.rigs.shapes import shape_in_mib
from tuner.core.config import Config, Drafter, Placement, Runtime
from tuner.core.machine import Gpu, Machine, Setup
from tuner.core.measurement import Batch, Sample, Transcript
from tuner.core.settings import MTP
from tuner.predict.beliefs import fit
from tuner.predict.forecast import Evidence, Forecast, Timed
from tuner.predict.replay import Replay

SETUP = Setup(8192)
SHAPE = shape_in_mib(SETUP, 40, 200, 20, 200, 300)
MACHINE = Machine((Gpu("GPU", "", 12 << 30, 12 << 30, "simulated"),), {"m": SHAPE}, SETUP)
WHOLE = Config("m", placement=Placement(41))
BATCHES = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32)


def reply(seconds, tokens=501, drafted=0, accepted=0):
    return Sample("a", 0.1 + seconds, 100, 0.1, tokens, seconds, drafted, accepted)


def forecast(*launches, machine=MACHINE, **more):
    timed = [Timed(n, config, [sample]) for n, (config, sample) in enumerate(launches, 1)]
    return Forecast.fit(Evidence(machine, 1, [launches[0][1]], timed, **more), {}, None)


def speed(fitted, config):
    return 1 / fitted.token_seconds(config)[0]


def head(depth):
    return replace(WHOLE, drafters=(Drafter(MTP, n_max=depth, n_min=0, p_min=0),))


def test_a_fit_finds_the_figure_and_its_doubt_and_is_not_bent_by_one_odd_measurement():
    def fitted(values):
        return fit(lambda b: [(b("x", 0, 10) - value) / 0.1 for value in values], {}, {}).learned[
            "x"
        ]

    assert fitted([3] * 4) == pytest.approx((3, 0.05), rel=0.02)
    assert fitted([3] * 8 + [30])[0] == pytest.approx(3, abs=0.05)


def test_what_an_earlier_run_learned_is_where_a_figure_starts_with_some_doubt_added():
    draws = fit(lambda b: [], {"x": (3, 0.01)}, {})("x", 0, 1)
    assert (draws[0], draws[1:].std()) == pytest.approx((3, 0.4), abs=0.01)


def test_two_placements_give_the_rest():
    def launch(layers):
        return Config("m", placement=Placement(layers)), reply(500 * (0.02 + 0.004 * (41 - layers)))

    fitted = forecast(launch(20), launch(41))
    for config, sample in map(launch, (5, 30, 38)):
        assert speed(fitted, config) == pytest.approx(500 / sample.decode_seconds, rel=0.05)


def test_one_launch_of_a_head_gives_the_published_depth_curve():
    """An RTX 5090 on Python: 61.4 * (1 + a + ... + a^n) / (1 + 0.11n), where a is 0.84."""
    accepted = round(200 * sum(0.84**n for n in (1, 2, 3)))
    drafted = reply(200 * 1.33 / 61.4, 201 + accepted, 600, accepted)
    fitted = forecast((WHOLE, reply(500 / 61.4)), (head(3), drafted))
    for depth, published in {1: 98.1, 2: 130.1, 4: 162.6, 6: 160.1}.items():
        seconds = fitted.request_seconds(head(depth), drafted) - drafted.prefill_seconds
        assert drafted.generated_tokens / seconds == pytest.approx(published, rel=0.1)


def test_a_dear_step_between_two_sizes_of_batch_decides_the_depth():
    batches = [(WHOLE, Batch(n, 200, 0.02 * (1 + 0.02 * n + 0.6 * (n > 3)))) for n in BATCHES]
    fitted = forecast((WHOLE, reply(10)), batches=batches)
    assert speed(fitted, head(2)) > 1.15 * speed(fitted, head(3))


def test_a_hybrid_model_pays_for_decoding_again_after_each_miss():
    text = [token if token % 10 else 1000 + token for token in range(20, 120)]
    replays = [Replay(Transcript("a", list(range(1, 200)), text, 100))]
    blocks = tuple(replace(block, state_bytes=4e6) for block in SHAPE.blocks)
    hybrid = replace(MACHINE, shapes={"m": replace(SHAPE, blocks=blocks)})
    config = replace(WHOLE, drafters=(Drafter("ngram-mod", None, 2, 16, 1),))
    dense, slower = (
        speed(forecast((WHOLE, reply(10)), machine=each, replays=replays), config)
        for each in (MACHINE, hybrid)
    )
    assert dense > 1.15 * slower > 50


def test_settings_for_weights_in_ram_are_in_doubt_only_where_some_are_there():
    fitted, runtime = forecast((WHOLE, reply(10))), Runtime(threads=4, mmap=False)

    def doubt(layers):
        plain = Config("m", placement=Placement(layers))
        return np.log(fitted.seconds(replace(plain, runtime=runtime)) / fitted.seconds(plain)).std()

    assert (doubt(41), doubt(20) > 0.1) == (0, True)


def test_tb_bears_on_checking_a_draft_and_t_on_single_tokens():
    machine, split = replace(MACHINE, cores=12), Placement(20)
    fitted = forecast((Config("m", placement=split), reply(50)), machine=machine)

    def gain(config, **threads):
        usual = replace(config, placement=split)
        return speed(fitted, replace(usual, runtime=Runtime(**threads))) / speed(fitted, usual)

    assert gain(WHOLE, threads=8, batch_threads=12) > 1.03
    assert gain(WHOLE, threads=2, batch_threads=12) < 0.6
    assert gain(WHOLE, batch_threads=8) == 1
    assert gain(head(1), threads=8, batch_threads=12) == pytest.approx(1, abs=0.02)
    assert gain(head(1), batch_threads=9) > 1.01


def test_a_fast_card_is_no_sign_of_fast_ram():
    in_ram = Config("m", placement=Placement(0))
    usual, fast = (speed(forecast((WHOLE, reply(seconds))), in_ram) for seconds in (10, 3))
    assert fast == pytest.approx(usual, rel=0.05)


def test_a_hybrid_models_head_pays_for_a_copy_of_the_state_for_each_draft_token():
    blocks = tuple(replace(block, state_bytes=4e6) for block in SHAPE.blocks)
    hybrid = replace(MACHINE, shapes={"m": replace(SHAPE, blocks=blocks, copies_state=True)})
    dense, slower = (forecast((WHOLE, reply(10)), machine=each) for each in (MACHINE, hybrid))
    shallow, deep = (speed(dense, head(n)) / speed(slower, head(n)) for n in (1, 6))
    assert 1.02 < shallow < deep / 1.1


def test_a_reply_that_was_cut_before_it_copies_is_predicted_to_gain_nothing():
    prompt = list(range(1, 400))
    replays = [Replay(Transcript("a", prompt, [*range(1000, 1100), *prompt], 499))]
    fitted = forecast((WHOLE, reply(10)), replays=replays)
    config = replace(WHOLE, drafters=(Drafter("ngram-simple", None, 4, 31),))
    cut, whole = replace(reply(2, tokens=100), natural_tokens=499), reply(10, tokens=499)
    assert fitted.request_seconds(config, cut) == pytest.approx(cut.seconds, rel=0.05)
    assert fitted.request_seconds(config, whole) < whole.seconds / 2


def test_one_hard_prompt_says_less_of_the_workload_than_many_however_often_it_is_launched():
    def speed_after(names):
        hard = reply(400 * 0.03, drafted=1200, accepted=100)
        launches = [(head(3), replace(hard, request=name)) for name in names]
        fitted = forecast((WHOLE, reply(10)), *launches)
        return speed(fitted, head(3))

    assert speed_after("aaaaaa") > 1.15 * speed_after("abcdef")
