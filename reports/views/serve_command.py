"""The command that starts the server which an `llm` workload describes."""

import json
import shlex

from cyclebed.reports.summary import Table
from cyclebed.sim.units import NUMBER

_FLAGS = {
    "block_tokens": "--block-size",
    "cache_blocks": "--num-gpu-blocks-override",
    "kv_dtype": "--kv-cache-dtype",
    "prefill_chunk": "--max-num-batched-tokens",
}
_ALWAYS_PASSED = ("model", "server", "tp", "max_batch", "max_seq_len")
_NOT_THE_SERVERS = (
    "kind", "on", "slo", "arrivals", "routing", "queue_limit", "timeout", "retries", "backoff",
    "input_tokens", "output_tokens", "images", "image_size", "shared_prefix", "turns", "think",
)  # fmt: skip
# The table of --additional-config that each server reads, and its names for our settings.
_CONFIGS = {
    "nxdi": (
        "override_neuron_config",
        {
            "prefill_buckets": "context_encoding_buckets",
            "decode_buckets": "token_generation_buckets",
            "batch_buckets": "token_generation_batches",
            "sequence_parallel": "sequence_parallel_enabled",
            "overlap": "async_mode",
            "ep": "moe_ep_degree",
        },
    ),
    "vllm-neuron": (
        "neuron_config",
        {
            "prefill_buckets": "num_batched_tokens_buckets",
            "decode_buckets": "decode_context_length_buckets",
            "batch_buckets": "num_seqs_buckets",
            "ep": "ep_degree",
        },
    ),
}


def serve_command(table: Table, summary: Table) -> str | None:
    """None for the ideal server, which is no real one."""
    server, model = summary["server"], table["model"].removesuffix("/config.json")
    tp, batch, length = table["tp"], table["max_batch"], summary["max_seq_len"]
    if server == "ideal":
        return None
    if server == "tgi":
        flags = f"--max-batch-size {batch} --max-total-tokens {length}"
        return f"HF_NUM_CORES={tp} text-generation-launcher --model-id {shlex.quote(model)} {flags}"
    words = ["vllm", "serve", model, "--tensor-parallel-size", tp]
    words += ["--max-num-seqs", batch, "--max-model-len", length]
    words.append(f"--{'' if summary['prefix_cache'] else 'no-'}enable-prefix-caching")
    words += [x for key, flag in _FLAGS.items() if key in table for x in (flag, table[key])]
    if share := table.get("memory_share"):
        words += ["--gpu-memory-utilization", f"{NUMBER.parse(share):g}"]
    if table.get("ep", 1) > 1:
        words.append("--enable-expert-parallel")
    if config := _config(server, table, {"batch_buckets": batch}, length):
        words += ["--additional-config", json.dumps(config)]
    return shlex.join(map(str, words))


def left_out(table: Table, server: str) -> list[str]:
    """The settings that were simulated, and that the command does not pass on."""
    passed = {*_CONFIGS[server][1], "buckets"} if server in _CONFIGS else set()
    if server != "tgi":
        passed |= {*_FLAGS, "prefix_cache", "memory_share", "ep"}
    return [
        key
        for key, value in table.items()
        if key not in (*passed, *_ALWAYS_PASSED, *_NOT_THE_SERVERS) and value != "continuous"
    ]


def _config(server: str, table: Table, lasts: Table, length: int) -> dict[str, object]:
    """A list of buckets always ends with the largest size."""
    name, keys = _CONFIGS.get(server, ("", {}))
    given = dict.fromkeys(("prefill_buckets", "decode_buckets"), table.get("buckets")) | {**table}
    own = {
        theirs: sorted({*value, lasts.get(ours, length)}) if isinstance(value, list) else value
        for ours, theirs in keys.items()
        if (value := given.get(ours)) is not None
    }
    return {name: own} if own else {}
