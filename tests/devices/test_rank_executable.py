import pytest

from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore import rank_executable
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.models.decoders import reader
from cyclebed.models.shapes import Sizes


@pytest.mark.parametrize("kind", ["gemma3_text", "llama4_text", "deepseek_v3"])
def test_a_compiled_decoder_keeps_all_its_fields(kind):
    table = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}
    model = reader.from_config({"model_type": kind, "quantization_config": table}, name=kind)
    spec = catalog.load("trn2.48xlarge")
    compiled = rank_executable.encode(ShardedDecoder(model, spec, 64), Sizes())
    assert rank_executable.load(compiled, spec).sharded.decoder == model
