"""A stand-in for llama-server: quick, and faulty on demand.

FAKE_DIALECT   how speculation is spelled: `model-only`, `one-type`, `typed` (the default),
               `newest` or `fork`
FAKE_FAULTS    JSON: a word of the command line -> the fault of any launch that has it
FAKE_GAINS     JSON: drafter type, or the model file's name -> its speed-up; the two multiply
FAKE_SECONDS   what a request takes without a drafter
FAKE_DEVICES   what --list-devices prints
FAKE_FITS      the context that --fit chooses at most, where there is no -c
FAKE_JOURNAL   a file that gets a JSON line for each launch and each request

Faults while loading: no-load, out-of-memory, silent-exit, stuck-loading, slow-disk.
While serving: crash, deep-crash, hang, chatty, no-drafter, idle, no-cache, no-tools, no-images,
metal-memory.
In replies: empty, one-token, no-timings, half-character (in the short replies of probes), loops,
bad-arguments.
"""

import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REMOVED = "the argument has been removed. use --spec-draft-n-max"
COMMON = [
    ("-h, --help", "", ""),
    ("--list-devices", "", ""),
    ("-dev, --device", "<dev1,dev2,..>", ""),
    ("-devd, --device-draft", "<dev1,dev2,..>", ""),
    ("-mg, --main-gpu", "INDEX", ""),
    ("-fitt, --fit-target", "MiB", ""),
    ("-m, --model", "FNAME", "LLAMA_ARG_MODEL"),
    ("-c, --ctx-size", "N", "LLAMA_ARG_CTX_SIZE"),
    ("-np, --parallel", "N", "LLAMA_ARG_N_PARALLEL"),
    ("-kvu, --kv-unified, -no-kvu, --no-kv-unified", "", "LLAMA_ARG_KV_UNIFIED"),
    ("--mmap, --no-mmap", "", "LLAMA_ARG_MMAP"),
    ("-t, --threads", "N", "LLAMA_ARG_THREADS"),
    ("-tb, --threads-batch", "N", ""),
    ("-b, --batch-size", "N", ""),
    ("-ub, --ubatch-size", "N", ""),
    ("-fa, --flash-attn", "[on|off|auto]", ""),
    ("-sm, --split-mode", "{none,layer}", ""),
    ("-ctk, --cache-type-k", "TYPE", ""),
    ("-ctv, --cache-type-v", "TYPE", ""),
    ("-ngl, --gpu-layers", "N", "LLAMA_ARG_N_GPU_LAYERS"),
    ("-ngld, --gpu-layers-draft", "N", ""),
    ("-ncmoe, --n-cpu-moe", "N", ""),
    ("-ts, --tensor-split", "N0,N1", ""),
    ("-ot, --override-tensor", "<tensor name pattern>=<buffer type>,...", ""),
    ("--control-vector-layer-range", "START END", ""),
    ("-mm, --mmproj", "FILE", ""),
    ("-hf, --hf-repo", "<user>/<model>[:quant]", ""),
    ("-a, --alias", "STRING", ""),
    ("--top-k", "N", ""),
    ("--samplers", "SAMPLERS", ""),
    ("--host", "HOST", "LLAMA_ARG_HOST"),
    ("--port", "PORT", "LLAMA_ARG_PORT"),
    ("--api-key", "KEY", "LLAMA_API_KEY"),
    ("--log-file", "FNAME", "LLAMA_LOG_FILE"),
    ("-md, --model-draft", "FNAME", ""),
    ("--models-dir", "PATH", ""),
    ("--models-preset", "PATH", ""),
    ("--slots, --no-slots", "", "LLAMA_ARG_ENDPOINT_SLOTS"),
    ("--tools", "TOOL1,TOOL2,...", "LLAMA_ARG_TOOLS"),
    ("-ag, --agent", "", ""),
    ("--mcp-servers-json", "JSON", ""),
    ("--webui-config", "JSON", ""),
    ("--connect-code", "CODE", ""),
    ("--chat-template-file", "FILE", ""),
    ("-fit, --fit", "[on|off]", ""),
    ("-ctxcp, --ctx-checkpoints", "N", ""),
    ("--kv-unified-per-slot", "N", ""),
    ("--override-kv", "KEY=TYPE:VALUE,...", ""),
]
OLD_LENGTHS = [("--draft, --draft-max", "N", "LLAMA_ARG_DRAFT_MAX"), ("--draft-min", "N", "")]
DIALECTS = {
    "model-only": [*OLD_LENGTHS, ("--draft-p-min", "P", "")],
    "one-type": [
        *OLD_LENGTHS,
        ("--draft-p-min", "P", ""),
        ("--spec-type", "[none|ngram-simple|ngram-mod]", ""),
        ("--spec-ngram-size-n", "N", ""),
        ("--spec-ngram-size-m", "N", ""),
    ],
    "typed": [
        *[(*entry, REMOVED) for entry in OLD_LENGTHS],
        (
            "--spec-type",
            "none,draft-simple,draft-mtp,ngram-simple,ngram-mod",
            "LLAMA_ARG_SPEC_TYPE",
        ),
        ("--spec-draft-p-min, --draft-p-min", "P", ""),
        *[
            (f"--spec-{name}", "N", "")
            for name in (
                *("draft-n-max", "draft-n-min", "ngram-simple-size-n", "ngram-simple-size-m"),
                *(
                    "ngram-mod-n-match",
                    "ngram-mod-n-max",
                    "ngram-mod-n-min",
                    "ngram-simple-min-hits",
                ),
            )
        ],
    ],
}
NEWEST_TYPES = (
    "none,draft-simple,draft-eagle3,draft-mtp,draft-dflash,"
    "ngram-simple,ngram-map-k,ngram-map-k4v,ngram-mod,ngram-cache"
)
DIALECTS["newest"] = [
    *[entry for entry in DIALECTS["typed"] if entry[0] != "--spec-type"],
    ("--spec-type", NEWEST_TYPES, "LLAMA_ARG_SPEC_TYPE"),
    *[
        (f"--spec-{kind}-{setting}", "N", "")
        for kind in ("ngram-map-k", "ngram-map-k4v")
        for setting in ("size-n", "size-m", "min-hits")
    ],
    ("-lcs, --lookup-cache-static", "FNAME", ""),
    ("-lcd, --lookup-cache-dynamic", "FNAME", ""),
]
DIALECTS["fork"] = [
    *OLD_LENGTHS,
    ("--spec-type", "SPEC[:k=v,...]", ""),
    ("-mla, --mla-use", "N", ""),
]
NEEDS_A_FILE = ("draft-simple", "draft-eagle3", "draft-dflash")
TRAINED_CONTEXT = 65536
UNPARSED = (  # in older and in newer builds
    "Failed to parse input at pos 0: \ufffd",
    "The model produced output that does not match the expected Content-only format",
)


def help_text(dialect="typed"):
    lines = ["----- params -----", ""]
    for names, values, variable, *description in COMMON + DIALECTS[dialect]:
        head, text = f"{names} {values}".strip(), "".join(description) or "sets something"
        lines += [f"{head:40}{text}"] if len(head) < 38 else [head, f"{'':40}{text}"]
        lines += [f"{'':40}(env: {variable})"] if variable else []
    return "\n".join(lines) + "\n"


def parse(words, dialect):
    """The value of each flag, by its first name. Exits as llama-server does on a bad one."""
    entries = COMMON + DIALECTS[dialect]
    flags = {name: entry for entry in entries for name in entry[0].split(", ")}
    given = {}
    for names, _, variable, *removed in entries:
        if variable in os.environ:
            if removed:
                sys.exit(f'error while handling environment variable "{variable}": {REMOVED}')
            given[names.split(", ")[0]] = os.environ[variable]
    while words:
        word = words.pop(0).replace("_", "-")
        if word not in flags or len(flags[word]) > 3:
            sys.exit(f"error: invalid argument: {word}")
        given[flags[word][0].split(", ")[0]] = words.pop(0) if flags[word][1] else True
    if given.get("-ctk", "f16") not in ("f16", "q8_0"):
        sys.exit('error while handling argument "-ctk": Unsupported cache type')
    return given


def journal(**entry):
    if path := os.environ.get("FAKE_JOURNAL"):
        with open(path, "a") as file:
            file.write(json.dumps({"pid": os.getpid(), **entry}) + "\n")


def parts_of(message):
    content = message.get("content") or ""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send(self, answer, status=200):
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        if self.server.is_loading:
            self.send({"error": {"message": "Loading model"}}, 503)
            return
        given = self.server.given
        slots = int(given.get("-np", 4))
        trained = int(given.get("--override-kv", "").rpartition(":")[2] or TRAINED_CONTEXT)
        context = int(given.get("-c", 0)) or min(trained, int(os.environ.get("FAKE_FITS", trained)))
        context //= 1 if "-np" not in given or "-kvu" in given else slots
        props = {"total_slots": slots, "default_generation_settings": {"n_ctx": context}}
        speculative = [{"speculative": bool(self.server.drafter)}]
        self.send({"/health": {"status": "ok"}, "/props": props, "/slots": speculative}[self.path])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        parts = [part for message in body.get("messages", []) for part in parts_of(message)]
        text = body.get("prompt") or " ".join(part.get("text", "<media>") for part in parts)
        if "--api-key" in self.server.given:
            self.send({"error": {"message": "Invalid API Key"}}, 401)
        elif self.server.fault == "no-images" and any(p["type"] == "image_url" for p in parts):
            self.send({"error": {"message": "image input is not supported"}}, 500)
        elif self.path == "/apply-template":
            self.send({"prompt": text})
        elif self.path == "/tokenize":
            self.send({"tokens": [0] * len(body["content"])})
        elif isinstance(text, list):  # filling the context
            if self.server.fault == "deep-crash" and len(text) > 1000:
                os.kill(os.getpid(), signal.SIGKILL)
            self.complete(body, text)
        elif "REFUSE" in text:
            self.send({"error": {"message": "bad sampler"}}, 400)
        else:
            journal(body=body)
            self.complete(body, text)

    def complete(self, body, prompt):
        fault, drafter, tokens = self.server.fault, self.server.drafter, body["max_tokens"]
        is_timed = tokens > 4
        if fault == "half-character" and (not is_timed or isinstance(prompt, list)):
            self.send({"error": {"message": UNPARSED[isinstance(prompt, list)]}}, 500)
            return
        if fault == "metal-memory" and is_timed:
            print(
                "error: Insufficient Memory (kIOGPUCommandBuffer...)", file=sys.stderr, flush=True
            )
            self.send({"error": {"message": "Compute error."}}, 500)
            return
        if fault == "chatty":
            print("slot update_slots: one more line\n" * 200_000, file=sys.stderr, flush=True)
        if fault == "crash" and is_timed:
            print("GGML_ASSERT(batch.n_tokens > 0) failed", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        gains = json.loads(os.environ.get("FAKE_GAINS", "{}"))
        gain = gains.get(drafter, 1) * gains.get(os.path.basename(self.server.given["-m"]), 1)
        seconds = float(os.environ.get("FAKE_SECONDS", 0.01)) / gain if is_timed else 0
        prefill_ms, decode_ms = 100 * seconds, 900 * seconds
        if fault == "one-token":
            tokens, seconds, decode_ms = 1, seconds / 10, 0.001
        time.sleep(600 if fault == "hang" and is_timed else seconds)
        timings = {"cache_n": self.cached(body, prompt), "prompt_n": 20, "prompt_ms": prefill_ms}
        timings |= {"predicted_n": tokens, "predicted_ms": decode_ms}
        if drafter and fault != "idle":
            timings |= {"draft_n": tokens, "draft_n_accepted": tokens // 2}
        content = {"empty": "", "loops": "and again " * 40}.get(fault, "a reply")
        choice = {"text": content, "message": {"content": content}}
        if body.get("tools") and fault not in ("no-tools", "empty"):
            arguments = '{"path": "a" "b' if fault == "bad-arguments" else "{}"
            function = {"name": body["tools"][0]["function"]["name"], "arguments": arguments}
            call = {"id": "call-1", "type": "function", "function": function}
            choice["message"] = {"content": None, "tool_calls": [call]}
        self.send({"choices": [choice]} | ({} if fault == "no-timings" else {"timings": timings}))

    def cached(self, body, prompt):
        """The prefix shared with the previous prompt. The last token is always computed."""
        previous, self.server.prompt = self.server.prompt, list(prompt)
        if self.server.fault == "no-cache" or body.get("cache_prompt") is False:
            return 0
        same = [old == new for old, new in zip(previous, prompt[:-1], strict=False)]
        return [*same, False].index(False)


def drafter_of(given, dialect):
    kinds = given.get("--spec-type")
    if dialect == "fork" and kinds:
        return kinds.partition(":")[0]
    if dialect != "newest":
        return kinds or ("-md" in given and "draft-simple")
    if unknown := set((kinds or "none").split(",")) - set(NEWEST_TYPES.split(",")):
        sys.exit(f'error while handling argument "--spec-type": unknown type {min(unknown)}')
    return None if kinds == "none" else kinds


def read_slowly(server):
    """Takes 3 s to load, with its memory growing all the while."""
    weights = []
    for _ in range(10):
        weights.append(b"w" * (20 << 20))
        time.sleep(0.3)
    server.is_loading = False


def main():
    dialect = os.environ.get("FAKE_DIALECT", "typed")
    given = parse(sys.argv[1:], dialect)
    if "-h" in given:
        print(help_text(dialect))
        return
    if "--list-devices" in given:
        print(os.environ.get("FAKE_DEVICES", "Available devices:"))
        return
    journal(argv=sys.argv[1:], env=[name for name in os.environ if name.startswith("LLAMA_")])
    faults = json.loads(os.environ.get("FAKE_FAULTS", "{}"))
    fault = next((faults[word] for word in sys.argv if word in faults), None)
    if fault == "out-of-memory":
        sys.exit("0.00.100.000 E alloc_tensor_range: failed to allocate CUDA0 buffer of size 99")
    if fault == "no-load" or not os.path.exists(given["-m"]):
        sys.exit(
            "0.00.010.000 W common_fit_params: failed to fit params to free device memory\n"
            "0.00.020.000 E llama_model_load: error loading model: missing tensor 'output'\n"
            "0.00.030.000 E srv main: exiting due to model loading error"
        )
    if fault == "silent-exit":
        sys.exit(1)
    if fault == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    drafter = drafter_of(given, dialect)
    if fault == "no-drafter" or (drafter in NEEDS_A_FILE and "-md" not in given):
        drafter = None
    try:
        server = ThreadingHTTPServer((given["--host"], int(given["--port"])), Handler)
    except OSError:
        sys.exit("0.00.010.000 E srv start: couldn't bind HTTP server socket")
    server.given, server.fault, server.drafter, server.prompt = given, fault, drafter, []
    server.is_loading = fault in ("stuck-loading", "slow-disk")
    if fault == "slow-disk":
        threading.Thread(target=read_slowly, args=[server]).start()
    address = f"http://{given['--host']}:{given['--port']}"
    print(f"0.00.020.000 I srv main: server is listening on {address}", file=sys.stderr, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
