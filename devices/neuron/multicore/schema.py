"""The figures of work that spans cores. _multicore.toml says what each means."""

from cyclebed.devices.neuron.multicore import llm_server
from cyclebed.devices.readers import Reader, bandwidth, choice, count, flag, size_or_none, time

FIGURES: dict[str, Reader] = {
    "neuronlink.topology": choice("ring", "torus", "switch"),
    "neuronlink.links": count,
    "neuronlink.bandwidth": bandwidth,
    "neuronlink.torus_side": count,
    "neuronlink.outer_bandwidth": bandwidth,
    "neuronlink.hop_latency": time,
    "collectives.mesh_below": size_or_none,
    "collectives.halving_up_to": size_or_none,
    "collectives.core_bandwidth": bandwidth,
    "collectives.step": time,
    "collectives.reduce_setup": time,
    "collectives.queue_depth": count,
    "collectives.patience": time,
    "decoder.host_step": time,
    "decoder.block_tokens": count,
    "decoder.skips_masked_blocks": flag,
    "decoder.server": choice(*llm_server.SERVERS),
    "decoder.prefill_setup": time,
    "decoder.cache_write": time,
    "decoder.takes_mxfp4": flag,
    "network.chip_bandwidth": bandwidth,
    "network.latency": time,
    **llm_server.FIGURES,
}
