import pytest

from tuner.core.units import MIB
from tuner.llama.logs import out_of_memory_error
from tuner.llama.memory_log import read_memory

LOADED = "loading model tensors\n CUDA0 model buffer size = 1000.00 MiB\n"


def reserving(mib, nodes):
    return (
        f"sched_reserve: reserving ...\nsched_reserve: CUDA0 compute buffer size = {mib} MiB\n"
        f"sched_reserve: graph: nodes = {nodes}, splits = 2\n"
    )


def test_metals_mapped_weights_count_for_their_device():
    log = read_memory(
        "loading model tensors\n MTL0_Mapped model buffer size = 900.00 MiB\n"
        " CPU_Mapped model buffer size = 70.00 MiB\n MTL0 KV buffer size = 12.00 MiB"
    )
    assert log.bytes_on("MTL0") == 912 * MIB


def test_buffers_are_summed_by_model_without_the_dry_run_or_the_host():
    log = read_memory(
        """using device CUDA0 (Big) (0000:01:00.0) - 900 MiB free
        loading model tensors
        CUDA0 model buffer size =     0.00 MiB
        CUDA0 compute buffer size =  12.00 MiB
        loading model tensors
        CUDA0 model buffer size =   100.00 MiB
        CUDA_Host model buffer size = 50.00 MiB
        CUDA0 KV buffer size =        4.00 MiB
        CUDA0 KV buffer size =        2.00 MiB
        CUDA0 compute buffer size =  12.00 MiB
        using device CUDA0 (Big) (0000:01:00.0) - 782 MiB free
        loading model tensors
        CUDA0 model buffer size =    30.50 MiB"""
    )
    assert [model.bytes_on("CUDA0") / MIB for model in log.contexts] == [118, 30.5]
    assert log.devices["CUDA0"].free_bytes == 900 * MIB


def test_scratch_space_that_is_reserved_again_replaces_that_of_its_own_context():
    context = (
        "constructing llama_context\nllama_context: n_ctx = 4096\nCUDA0 KV buffer size = {} MiB\n"
    )
    target, head = context.format(64) + reserving(200, 2001), context.format(4) + reserving(130, 50)
    log = read_memory(LOADED + target + head + reserving(130, 50) + reserving(240, 2016))
    assert [each.bytes_on("CUDA0") / MIB for each in log.contexts] == [1304, 134]


@pytest.mark.parametrize(
    "words",
    [
        *("layer input buffer", "h_nextn buffer", "LoRA buffer", "rotation buffer"),
        *("DSV4 csa state buffer", "MoE cache"),
    ],
)
def test_every_kind_of_buffer_counts_and_none_as_weights(words):
    (context,) = read_memory(f"{LOADED}init:  CUDA0 {words} size =  24.00 MiB (more)").contexts
    assert (context.bytes_on("CUDA0"), context.bytes_on(None, "model")) == (1024 * MIB, 1000 * MIB)


def test_gpus_that_act_as_one_each_hold_the_logged_size():
    log = read_memory(
        "using device Meta(CUDA0,CUDA1) (Meta(A,B)) (unknown id) - 47000 MiB free\n"
        + LOADED.replace("CUDA0", "Meta(CUDA0,CUDA1)")
    )
    assert {name: log.bytes_on(name) // MIB for name in log.devices} == {
        "CUDA0": 1000,
        "CUDA1": 1000,
    }


@pytest.mark.parametrize(
    ("line", "is_fatal"),
    [
        ("CUDA error: the resource allocation failed", True),
        ("ROCm error: CUBLAS_STATUS_ALLOC_FAILED", True),
        ("alloc_buffer: can't allocate 99 Bytes of memory on device", True),
        ("SYCL: cannot allocate 99 bytes", True),
        ("hipErrorOutOfMemory", True),
        ("vk::Device::allocateMemory: ErrorOutOfHostMemory", True),
        ("UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY", True),
        ("failed to allocate the layer input device buffer, using host copies", False),
        ("failed to allocate 99 bytes for reorder temp buffer, skipping reorder", False),
    ],
)
def test_each_back_ends_words_for_a_lack_of_memory(line, is_fatal):
    assert out_of_memory_error(line) == (line if is_fatal else None)


def test_a_projectors_weights_are_on_the_device_of_its_scratch_space():
    log = read_memory(
        f"{LOADED}load_hparams: model size:   800.00 MiB\n"
        "mtmd_context: CUDA1 compute buffer size = 120.00 MiB\n"
        "mtmd_context: CPU compute buffer size = 9.00 MiB"
    )
    assert [log.bytes_on(name) // MIB for name in ("CUDA0", "CUDA1", "CPU")] == [1000, 920, 9]
