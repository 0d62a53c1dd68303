import random

import pytest

from tests.rigs.texts import make_text, play
from tuner.core.config import Drafter
from tuner.core.measurement import Transcript
from tuner.predict.replay import Replay


def test_a_replay_counts_drafts_as_the_server_would():
    code = list(range(100, 130))
    reply = [*code[:12], 7, *code[13:]]
    replay = Replay(Transcript("", [1, 2, *code, 3], reply, max_tokens=30))
    steps = replay.steps(Drafter("ngram-simple", lookup=3, n_max=16))
    # Three tokens find the place; 9 of 16 are kept up to the edit; the last draft meets the limit.
    assert (steps.drafts, steps.accepted, steps.undrafted) == ({16: 1, 13: 1}, 22, 5)


def test_k4v_drafts_nothing_where_earlier_matches_disagree():
    prompt = [0, 1, 2, 3, 4, 5, 1, 2, 6, 7, 8, 9, 10, 11]
    replay = Replay(Transcript("", prompt, [1, 2, 12, 13], max_tokens=30))
    kinds = ("ngram-map-k", "ngram-map-k4v")
    assert [replay.steps(Drafter(kind, lookup=2, n_max=3)).drafted for kind in kinds] == [3, 0]


@pytest.mark.parametrize(
    ("kind", "lookup", "drafts"),
    [("ngram-mod", 4, {39: 1}), ("ngram-mod", 6, {}), ("ngram-simple", 4, {})],
)
def test_ngram_mod_with_a_short_lookup_drafts_the_reply_before(kind, lookup, drafts):
    turn, opening = [1, 2, 3, 4], 5
    before = Transcript("", [10, 11, *turn], [opening, *range(100, 139)], 100)
    transcript = Transcript("", [*range(20, 90), *turn], [opening, *range(200, 239)], 100)
    steps = Replay(transcript, before=before).steps(Drafter(kind, lookup=lookup, n_max=64, n_min=8))
    assert (steps.drafts, steps.accepted) == (drafts, 0)


@pytest.mark.parametrize("kind", ["ngram-simple", "ngram-map-k", "ngram-map-k4v"])
def test_the_reply_before_means_nothing_to_the_other_kinds(kind):
    text = make_text(random.Random(0), 120, copies=True)
    transcript, drafter = (
        Transcript("", text.prompt, text.reply, 120),
        Drafter(kind, lookup=6, n_max=32),
    )
    alone = Replay(transcript).steps(drafter)
    assert alone.accepted
    assert Replay(transcript, before=transcript).steps(drafter) == alone


@pytest.mark.parametrize("seed", range(8))
def test_a_replay_agrees_with_a_plain_implementation(seed):
    rng = random.Random(seed)
    text = make_text(rng, 120, copies=True)
    drafter = Drafter("ngram-simple", lookup=rng.randint(4, 16), n_max=rng.randint(16, 128))
    drafts, undrafted = play(text, drafter, 120)
    steps = Replay(Transcript("", text.prompt, text.reply, 120)).steps(drafter)
    assert (steps.drafted, steps.undrafted) == (sum(n for n, _ in drafts), undrafted)


def test_a_reply_is_played_as_a_cut_would_have_left_it():
    replay = Replay(Transcript("", range(300), range(10, 210), 200))
    drafter = Drafter("ngram-simple", lookup=4, n_max=128)
    assert (replay.steps(drafter).tokens, replay.steps(drafter, 40).tokens) == (199, 39)
    assert (replay.copied_tokens(), replay.copied_tokens(40)) == (196, 36)
