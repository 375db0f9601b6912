"""MACs against PyTorch's own counter. `make test-torch` runs these, and `make test` skips them."""

import re

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.models import loader, staged
from cyclebed.models.architectures import architecture_of
from cyclebed.models.shapes import Sizes
from tests.models import staged_configs as small

torch = pytest.importorskip("torch")
exporter = pytest.importorskip("cyclebed.models.pytorch.exporter")
flop_counter = pytest.importorskip("torch.utils.flop_counter")

ON = {"on": "inf2.xlarge"}
RESNET = {"model_type": "resnet", "layer_type": "basic", "depths": [1] * 4, "out_indices": [4]}
EXPORTED = {
    "MPNetModel": {"model_type": "mpnet", **small.TOWER},
    "WhisperModel": small.WHISPER,
    "T5EncoderModel": small.T5,
    "BartModel": small.BART,
    "DetrForObjectDetection": {
        "model_type": "detr", "backbone": "resnet18", "encoder_layers": 1, "decoder_layers": 1,
    },
    "Dinov2Model": {"model_type": "dinov2", **small.TOWER},
    "Wav2Vec2ForCTC": {"model_type": "wav2vec2", **small.TOWER},
    "ResNetForImageClassification": RESNET,
}  # fmt: skip


def counted_macs(call):
    with flop_counter.FlopCounterMode(display=False) as counter, torch.no_grad():
        call()
    return counter.get_total_flops() // 2


def on_cpu(values):
    model = exporter.build(values, [])
    model.set_attn_implementation("eager")  # the counter does not know the CPU's fused attention
    return type(model)(model.config).eval()


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_architecture(name, tmp_path):
    values = EXPORTED[name] | {"architectures": [name]}
    graph = loader.load(small.save(tmp_path, {"config.json": values}), Sizes(batch=2))
    inputs = {
        x.name: torch.ones(x.shape, dtype=torch.int64 if x.dtype == "int64" else None)
        for x in graph.inputs
    }
    # DETR's 100 queries are constants until they meet the image, so that work is done ahead.
    ahead = 2 * 100 * 256 * (5 * 256 + 2 * 100) if name.startswith("Detr") else 0
    assert graph.macs + ahead == counted_macs(lambda: on_cpu(values)(**inputs))
    assert len(inputs) <= 3  # so no weight is an input
    assert not [op.function for op in graph.operators if op.kind == "opaque"]


@pytest.mark.parametrize(
    "values", [small.T5, small.BART, small.WHISPER], ids=lambda x: x["model_type"]
)
def test_an_encoder_and_a_cached_step(values, tmp_path):
    path, tokens = small.save(tmp_path, {"config.json": values}), 7
    encoder, decoder = staged.load(path, staged.Settings(Sizes(), most_tokens=tokens)).stages
    (given,), model = encoder.inputs, on_cpu(values)
    example = torch.ones(given.shape, dtype=torch.int64 if given.dtype == "int64" else None)
    states = model.get_encoder()(example)

    def decode(length, **cache):
        ids = torch.ones(1, length, dtype=torch.int64)
        return model(encoder_outputs=states, decoder_input_ids=ids, use_cache=True, **cache)

    def step_after(length):
        cache = decode(length).past_key_values
        return counted_macs(lambda: decode(1, past_key_values=cache))

    assert decoder.macs == step_after(tokens - 1)
    first_step = 2 * step_after(1) - step_after(2)  # had the keys of the encoder been there
    whole = counted_macs(lambda: model.get_encoder()(example)) + counted_macs(lambda: decode(1))
    assert encoder.macs == whole - first_step


def test_clip(tmp_path):
    graph = loader.load(small.save(tmp_path, {"config.json": small.CLIP}), Sizes(batch=2))
    inputs = {"pixel_values": torch.ones(2, 3, 64, 64), "input_ids": torch.ones(2, 77).long()}
    assert graph.macs == counted_macs(lambda: on_cpu(small.CLIP)(**inputs))


@pytest.mark.parametrize("values", [small.UNET, small.PIXART], ids=["UNet", "PixArt"])
def test_a_denoiser_and_its_vae(values, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    path = small.pipeline(tmp_path, values)
    _, denoiser, vae = staged.load(path, staged.Settings(Sizes(seq_len=9))).stages
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    with torch.device("meta"):
        latent, text = (torch.ones(x.shape) for x in denoiser.inputs)
        theirs = getattr(diffusers, values["_class_name"]).from_config(values)
        extra = {"added_cond_kwargs": {}} if values is small.PIXART else {}
        step = {"timestep": torch.ones(1), "encoder_hidden_states": text, **extra}
        assert denoiser.macs == counted_macs(lambda: theirs(latent, **step))
        decoder = diffusers.AutoencoderKL.from_config(small.VAE | blocks).decoder
        assert vae.macs == counted_macs(lambda: decoder(latent))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_any_module(device, tmp_path):
    with torch.device(device):
        module = torch.nn.Sequential(
            torch.nn.Linear(300, 200), torch.nn.Dropout(), torch.nn.Linear(200, 5)
        )
        example = torch.zeros(1, 300)
    summary = cyclebed.profile(module, inputs=example, batch=4, **ON).summary
    assert (summary["macs"], list(summary["inputs"].values())) == (4 * 305 * 200, [[4, 300]])
    assert module.training
    assert cyclebed.export(module, (example,), tmp_path / "m.onnx").stat().st_size < 20_000


def test_a_recurrent_module_has_its_batch_second():
    summary = cyclebed.profile(
        torch.nn.LSTM(16, 32), inputs=torch.zeros(5, 1, 16), batch=8, **ON
    ).summary
    assert list(summary["inputs"].values()) == [[5, 8, 16]]
    assert summary["macs"] == 5 * 8 * 4 * 32 * (16 + 32)


@pytest.mark.parametrize("name", ["XGLMForCausalLM", "XGLMModel"])
def test_a_causal_model_is_like_nothing_that_was_measured(name, tmp_path):
    sizes = {"d_model": 32, "ffn_dim": 64, "num_layers": 1, "attention_heads": 2, "vocab_size": 99}
    values = {"model_type": "xglm", "architectures": [name], **sizes}
    graph = loader.load(small.save(tmp_path, {"config.json": values}), Sizes())
    assert architecture_of(graph) == "other"


def test_a_size_that_depends_on_the_data_can_be_given_as_its_warning_says(tmp_path):
    values = small.BART | {"architectures": ["BartForSequenceClassification"]}
    path = small.save(tmp_path, {"config.json": values})
    keys = re.findall(r"--shape (\S+)=N", " ".join(loader.load(path, Sizes()).warnings))
    graph = loader.load(path, Sizes(shapes=dict.fromkeys(keys, 1)))
    assert keys
    assert not any("--shape" in text for text in graph.warnings)
    with pytest.raises(InputError, match="Did you mean 'input_ids'"):
        loader.load(path, Sizes(shapes={"input_id": (1, 8)}))


def test_what_cannot_be_exported_gets_one_line():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(InputError, match=r"cannot be exported: .*data-dependent") as refusal:
        cyclebed.profile(Branching(), inputs=torch.ones(1, 3), **ON)
    assert "\n" not in str(refusal.value)


def test_a_graph_is_exported_once(tmp_path, monkeypatch, empty_cache):
    path = small.save(tmp_path, {"config.json": RESNET})
    first = loader.load(path, Sizes())
    monkeypatch.delattr(exporter, "of_config")
    assert loader.load(path, Sizes(batch=3)).macs == 3 * first.macs


def test_remote_code_is_never_run(tmp_path):
    values = {"model_type": "mine", "auto_map": {"AutoModel": "code.Model"}}
    (tmp_path / "code.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match="Its own code is never run"):
        loader.load(small.save(tmp_path, {"config.json": values}), Sizes())
