"""Measures the quality that a quant or KV type loses against the baseline, by llama-perplexity.

A KV type gets a "deep" score, from one long window, since its error grows with the context.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from joblib import hash as digest
from pydantic import TypeAdapter, ValidationError

from tuner.core.config import Config
from tuner.core.measurement import Quality
from tuner.core.request import Request
from tuner.core.units import size
from tuner.hardware.host import allows_swap, ram_room
from tuner.llama import perplexity
from tuner.llama.locating import find_helper
from tuner.llama.template import Template
from tuner.workload.loading import load_workload

# Only the second half of a window is scored, and under 100 tokens no figure is printed.
_WINDOWS = (512, 256, 128)
_LEAST_WINDOWS = 2
_CHARACTERS_A_TOKEN, _MOST_CHARACTERS_A_TOKEN = 3.5, 8
_RAM_BYTES_A_LOGIT = 4  # half a window of floats, and a whole one of 16 bits
# Only this much of each prompt's end is used, so that a shared prefix is not scored again and
# again.
_PROMPT_CHARACTERS = 1200
_MOST_SCORES = 500
_STALE_SECONDS = 2 * 3600  # scratch that a killed run left behind
_QUALITY = TypeAdapter(Quality)


class Unscored(Exception):
    """A config could not be scored. The message says why."""


@dataclass(frozen=True)
class _Reference:
    """The baseline's saved logits, which take two bytes per vocabulary entry for each token."""

    logits: Path
    window: int
    windows: int


class LiveJudge:
    """Scores configs. `folder` caches the scores, and the baseline's logits until `release`."""

    def __init__(
        self,
        template: Template,
        requests: Sequence[Request],
        folder: Path,
        deep_window: int,
        vocabulary_tokens: int = 0,
    ) -> None:
        self._template, self._requests, self._folder = template, requests, folder
        self._deep_window, self._vocabulary_tokens = deep_window, vocabulary_tokens
        self._scratch = folder / f"scratch-{os.getpid()}"
        self._references: dict[bool, _Reference] = {}  # by whether it is for a deep score

    def score(
        self, config: Config, replies: Mapping[str, str], tokens: int, deadline: float
    ) -> Quality | str:
        is_deep = config.runtime.kv_type is not None
        sizes = [(self._deep_window, 1)] if is_deep else _windows(tokens)
        try:
            kept = self._folder / f"{self._key(config, sizes[:1])}.json"
            with suppress(OSError, ValidationError):
                return _QUALITY.validate_json(kept.read_bytes())
            if is_deep not in self._references:
                text = self._deep_text(replies) if is_deep else self._text(replies)
                self._references[is_deep] = self._predict(text, sizes, deadline)
            quality = self._compare(config, self._references[is_deep], deadline)
            with suppress(OSError):
                kept.write_bytes(_QUALITY.dump_json(quality))
        except Unscored as error:
            return str(error)
        except OSError as error:
            return f"a file for it cannot be used ({error})"
        return quality

    def release(self) -> None:
        self._references = {}
        shutil.rmtree(self._scratch, ignore_errors=True)
        with suppress(OSError):
            for folder in self._folder.glob("scratch-*"):
                if time.time() - folder.stat().st_mtime > _STALE_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)
            scores = sorted(self._folder.glob("*.json"), key=lambda path: path.stat().st_mtime)
            for path in scores[:-_MOST_SCORES]:
                path.unlink()

    def _key(self, config: Config, depth: Sequence[tuple[int, int]]) -> str:
        """A score's cache key, from both model files, the flags, the requests and the window size.

        The replies are left out, since they vary with the budget. The names of a score's figures
        are in it, so that a score that lacks one is made again.
        """
        both = (self._template.baseline, config)
        files = [(stat.st_size, stat.st_mtime_ns) for stat in (os.stat(c.model) for c in both)]
        flags = [
            perplexity.scoring_flags(self._template, replace(c, model=""), "", 0) for c in both
        ]
        texts, figures = sorted(r.text for r in self._requests), [f.name for f in fields(Quality)]
        return str(digest(repr((files, flags, texts, depth, figures))))

    def _text(self, replies: Mapping[str, str]) -> str:
        parts = (f"{r.text[-_PROMPT_CHARACTERS:]}\n{replies.get(r.id, '')}" for r in self._requests)
        return "\n\n".join(parts)

    def _deep_text(self, replies: Mapping[str, str]) -> str:
        """The text for a deep score: the user's own, after built-in prompts if it is too short.

        The user's repeated lines are dropped, since copying is easy to predict with any cache.
        llama-perplexity wants enough text for two windows, though it reads only the first.
        """
        needed = self._deep_window * self._vocabulary_tokens * _RAM_BYTES_A_LOGIT
        if needed > ram_room().free_bytes and not allows_swap():
            raise Unscored(f"llama-perplexity needs about {size(needed)} of free RAM for it")
        texts = (f"{request.text}\n{replies.get(request.id, '')}" for request in self._requests)
        own = "\n".join(dict.fromkeys(line for text in texts for line in text.splitlines()))
        other = "\n".join(
            request.text for request in load_workload(None, seed=0, limit=99).requests
        )
        missing = max(int(self._deep_window * _CHARACTERS_A_TOKEN) - len(own), 0)
        most = 2 * self._deep_window * _MOST_CHARACTERS_A_TOKEN
        return f"{other[:missing]}\n{own}\n{other[missing:]}{other * (most // len(other))}"[:most]

    def _predict(self, words: str, sizes: Sequence[tuple[int, int]], deadline: float) -> _Reference:
        self._scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        text, logits = self._scratch / "text", self._scratch / f"logits-{len(self._references)}"
        text.write_text(words, encoding="utf-8", errors="replace")
        for window, number in sizes:
            flags = perplexity.scoring_flags(
                self._template, self._template.baseline, str(logits), window
            )
            flags += ["-f", str(text), "--no-escape", "--chunks", str(number)]
            output = self._run(
                flags,
                deadline,
                lambda out: perplexity.windows_done(out) or perplexity.tokens_in_text(out),
            )
            if windows := perplexity.windows_done(output):
                return _Reference(logits, window, windows)
        raise Unscored(
            f"the workload has under {_WINDOWS[-1] * _LEAST_WINDOWS} tokens of text; add prompts"
        )

    def _compare(self, config: Config, reference: _Reference, deadline: float) -> Quality:
        flags = perplexity.scoring_flags(
            self._template, config, str(reference.logits), reference.window
        )
        scored = reference.windows * (reference.window // 2 - 1)
        output = self._run(
            [*flags, "--kl-divergence"], deadline, lambda out: perplexity.read_quality(out, scored)
        )
        if quality := perplexity.read_quality(output, scored):
            return replace(quality, depth_tokens=reference.window * 3 // 4)
        raise Unscored(perplexity.why_it_failed(output))

    def _run(self, flags: list[str], deadline: float, has_answer: Callable[[str], object]) -> str:
        """Runs llama-perplexity, and retries a failure with `-ngl 0`, as the GPU may be why."""
        if (program := find_helper(self._template.build, "perplexity")) is None:
            raise Unscored("llama-perplexity is neither beside llama-server nor on PATH")
        for placement in ([], ["-ngl", "0"]):
            env, seconds = self._template.environment.for_trials(), deadline - time.monotonic()
            try:
                child = program.output([*flags, *placement], env, max(seconds, 0))
            except subprocess.TimeoutExpired as error:
                raise Unscored("the budget left no time for it") from error
            if has_answer(child.output):
                return child.output
        raise Unscored(perplexity.why_it_failed(child.output))


def _windows(tokens: int) -> list[tuple[int, int]]:
    """The sizes to try, largest first, each with the number of windows."""
    return [(window, tokens // window) for window in _WINDOWS if window * _LEAST_WINDOWS <= tokens]
