"""Models of several stages: their counts by formula, and their times by queueing theory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError, published
from cyclebed.devices import catalog
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.staged import ImageReader, costs_of, scratchpad_bytes
from cyclebed.devices.neuron.options import Options
from cyclebed.models import decoders, loader, staged
from cyclebed.models.architectures import architecture_of
from cyclebed.models.shapes import Sizes
from cyclebed.models.staged.vision import image_encoder
from tests.models.staged_configs import CLIP, PIXART, T5, TOWER, UNET, WHISPER, pipeline, save

ON = {"on": "inf2.xlarge"}
SMALL = {"macs": 2_000_000, "params": 20_000, "input": "32x32x3"}
LONE = {"kind": "closed", "clients": 1, "count": 1}
LLAMA = {"model_type": "llama", "vocab_size": 500, "num_key_value_heads": 2, **TOWER}
LLAVA = {
    "model_type": "llava", "text_config": LLAMA,
    "vision_config": TOWER | {"image_size": 64, "patch_size": 8},
}  # fmt: skip
SDXL = UNET | {
    "sample_size": 128, "block_out_channels": [320, 640, 1280], "layers_per_block": 2,
    "attention_head_dim": [5, 10, 20], "transformer_layers_per_block": [1, 2, 10],
    "down_block_types": ["DownBlock2D", *["CrossAttnDownBlock2D"] * 2], "cross_attention_dim": 2048,
    "up_block_types": [*["CrossAttnUpBlock2D"] * 2, "UpBlock2D"],
}  # fmt: skip


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged")
    found = {"t5": T5, "whisper": WHISPER, "clip": CLIP, "sdxl": SDXL}
    found |= {"llama": LLAMA, "llava": LLAVA}
    found["video"] = PIXART | {"_class_name": "LatteTransformer3DModel"}
    saved = {name: save(folder / name, {"config.json": values}) for name, values in found.items()}
    return saved | {"unet": pipeline(folder / "unet")}


def run(model, arrivals, top=None, **keys):
    workload = {"kind": "inference", "model": model, "arrivals": arrivals, **keys}
    machines = {"m": {"type": "inf2.xlarge"}}
    return cyclebed.run({"machines": machines, "workloads": {"w": workload}} | (top or {}))


def by_name(summary):
    return {stage["name"]: stage for stage in summary["stages"]}


def test_t5_by_formula(models):
    width, inner, heads, length, tokens = 64, 128, 8 * 16, 24, 10
    feed_forward = 3 * width * inner
    encoder = 2 * length * (4 * width * heads + 2 * length * heads + feed_forward)
    encoder += 3 * length * 2 * width * heads  # the keys and values of cross-attention, once
    step = 3 * (6 * width * heads + 2 * (tokens + length) * heads + feed_forward) + width * 500
    summary = cyclebed.profile(models["t5"], **ON, seq_len=length, output_tokens=tokens).summary
    assert [stage["macs"] for stage in summary["stages"]] == [encoder, tokens * step]
    sharded = cyclebed.profile(models["t5"], **ON, seq_len=length, output_tokens=tokens, tp=2)
    assert sharded.summary["macs"] == summary["macs"]
    assert "all-reduce" in " ".join(sharded.operators.name).replace("_", "-")


@pytest.mark.parametrize(
    ("config", "stage", "billions"),
    [("stable-diffusion-2-1-base", "denoiser", 0.865), ("pixart-xl-2-512x512", "denoiser", 0.611)],
)
def test_parameters_are_those_of_the_model_cards(config, stage, billions):
    path = published.FOLDER / "configs" / f"{config}.json"
    stages = {x.name: x for x in staged.load(str(path), staged.Settings(Sizes())).stages}
    assert stages[stage].params / 1e9 == pytest.approx(billions, abs=0.002)


def test_sdxl_has_its_published_size_and_two_text_encoders(models):
    first, second, denoiser, vae = staged.load(models["sdxl"], staged.Settings(Sizes())).stages
    assert denoiser.params / 1e9 == pytest.approx(2.6, abs=0.05)
    assert (first.name, second.name) == ("text_encoder", "text_encoder_2")
    assert vae.outputs[0].shape == (1, 3, 1024, 1024)


@settings(max_examples=5)
@given(st.integers(2, 60))
def test_each_step_takes_as_long_as_the_first(models, steps):
    one, many = (cyclebed.profile(models["unet"], **ON, steps=n).summary for n in (1, steps))
    assert many["breakdown_ms"]["denoiser"] == pytest.approx(
        steps * one["breakdown_ms"]["denoiser"]
    )
    assert many["latency_ms"] == pytest.approx(sum(many["breakdown_ms"].values()))
    assert all(use["utilization"] <= 1 for use in many["resources"].values())


def test_the_halves_of_guidance_share_two_cores_or_take_turns_on_one(models):
    def denoising_ms(**keys):
        result = run(models["unet"], LONE, steps=10, **keys)
        return result.summary["workloads"]["w"]["breakdown_ms"]["denoiser"]

    unguided_ms = denoising_ms(guidance=False)
    assert denoising_ms() == pytest.approx(unguided_ms, rel=0.02)
    assert denoising_ms(cores=0) == pytest.approx(2 * unguided_ms)


def test_a_varying_count_makes_an_mg1_queue():
    stages = [{"model": SMALL, "name": "a"}, {"model": SMALL, "name": "b", "times": {"mean": 9}}]
    result = run(stages, {"kind": "poisson", "rate": "400/s", "count": 2500}, cores=0)
    rows = result.requests
    assert rows.b_times.mean() == pytest.approx(9, rel=0.06)
    assert rows.b_ms.to_numpy() == pytest.approx(rows.b_times * (rows.b_ms / rows.b_times).median())
    service_s = (rows.a_ms + rows.b_ms) / 1000
    wait_s = 400 * np.mean(service_s**2) / (2 * (1 - 400 * service_s.mean()))  # Pollaczek-Khinchine
    assert rows.queue_ms.mean() / 1000 == pytest.approx(wait_s, rel=0.2)


def test_a_batch_decodes_until_its_longest_ends_and_a_trace_gives_the_lengths(models, tmp_path):
    (file := tmp_path / "t.csv").write_text("time_s,output_tokens\n0,2\n0,20\n5,10\n")
    arrivals = {"kind": "trace", "file": str(file)}
    rows = run(models["whisper"], arrivals, batch=2, max_wait="1 ms").requests
    assert rows.decoder_ms.tolist() == pytest.approx(np.array([2, 2, 1]) * rows.decoder_ms[2])


def test_what_is_kept_does_not_cross_the_link():
    copied, kept = (
        cyclebed.profile([{"model": "resnet18", "kept": names}], **ON).summary
        for names in ([], ["in*"])
    )
    assert kept["memory_breakdown_bytes"]["kv_cache"] == 3 * 224 * 224 * 4
    assert kept["latency_ms"] < copied["latency_ms"]
    plain = cyclebed.profile("resnet18", **ON).summary
    assert copied["latency_ms"] == pytest.approx(plain["latency_ms"], rel=0.01)


def test_a_fault_ends_the_request_under_way_and_the_copy_comes_back(models):
    fault = {"at": "10 ms", "duration": "10 ms", "kind": "down", "target": "m/0"}
    arrivals = {"kind": "fixed", "rate": "1/s", "count": 2}
    rows = run(models["unet"], arrivals, {"faults": [fault]}, steps=100).requests
    assert rows.status.tolist() == ["failed", "completed"]


def test_size_tries_an_encoder_decoder_at_each_tp(models):
    keys = {"rate": "5/s", "input_tokens": 16, "output_tokens": {"values": [2, 4]}}
    summary = cyclebed.size(models["t5"], slo={"p99": "1 us"}, **keys, **ON).summary
    assert summary["best"] is None
    assert {each["set"]["workloads.requests.tp"] for each in summary["candidates"]} == {1, 2}


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("t5", {"steps": 3}, "steps is for a diffusion model"),
        ("clip", {"output_tokens": 3}, "output_tokens is for an encoder-decoder"),
        ("whisper", {"output_tokens": 41}, "max_target_positions = 40"),
        ("whisper", {"seq_len": 8}, "one window of sound"),
        ("unet", {"shapes": {"image": [15, 16]}}, "multiples of 2"),
        ("video", {}, "the denoisers that are modelled are"),
        ("llava", {"shapes": {"image": [64, 64]}}, "but no images"),
        ("unet", {"tp": 2}, "not sharded"),
        ("unet", {"on": "coral-usb"}, "runs on NeuronCores"),
    ],
)
def test_refusals(models, model, keys, message):
    with pytest.raises(InputError, match=message):
        cyclebed.profile(models[model], **ON | keys)


@pytest.mark.parametrize(
    ("model", "is_listed", "keys", "message"),
    [
        ("llama", False, {}, 'Run it with kind = "llm"'),
        ("llava", True, {}, 'Run it with kind = "llm"'),
        ("t5", True, {}, "has several stages itself"),
        ("unet", True, {}, "has several stages itself"),
        (
            "llava",
            False,
            {"kind": "llm", "input_tokens": 9, "output_tokens": 1, "image_size": "8x8"},
            "needs images",
        ),
    ],
)
def test_refusals_in_a_scenario(models, model, is_listed, keys, message):
    with pytest.raises(InputError, match=message):
        run([{"model": SMALL}, models[model]] if is_listed else models[model], LONE, **keys)


def test_a_decoder_that_classifies_or_embeds_does_not_generate(tmp_path):
    scores = {"config.json": LLAMA | {"architectures": ["LlamaForSequenceClassification"]}}
    embeds = {
        "config.json": LLAMA | {"architectures": ["LlamaForCausalLM"]},
        "modules.json": [
            {"path": "", "type": "models.Transformer"},
            {"path": "1_Pooling", "type": "models.Pooling"},
        ],
        "1_Pooling/config.json": {"pooling_mode_lasttoken": True},
    }
    assert not decoders.generates(save(tmp_path / "scores", scores))
    assert not decoders.generates(save(tmp_path / "embeds", embeds))


@pytest.mark.parametrize("first", [0.5, 20.5])
def test_a_slow_fault_slows_the_steps_that_start_during_it(models, first):
    def request(*faults):
        return run(models["unet"], LONE, {"faults": list(faults)}, steps=100).requests.iloc[0]

    well = request()
    step_ms = well.denoiser_ms / 100
    at = f"{well.text_encoder_ms + first * step_ms} ms"
    fault = {"at": at, "kind": "slow", "factor": 10, "target": "m/0"}
    lasting_ms = request(fault).denoiser_ms - well.denoiser_ms
    added_ms = lasting_ms / (99 - int(first))  # the step under way keeps its speed
    brief = request(fault | {"duration": f"{5 * (step_ms + added_ms)} ms"})
    assert added_ms > step_ms
    assert (brief.denoiser_ms - well.denoiser_ms) / added_ms == pytest.approx(5, abs=0.1)


def test_a_length_that_cuts_a_trace_short_is_warned_of(models, tmp_path):
    (file := tmp_path / "t.csv").write_text("time_s,input_tokens\n0,500\n1,900\n2,24\n")
    arrivals = {"kind": "trace", "file": str(file)}
    (text,) = run(models["t5"], arrivals, seq_len=24, output_tokens=10).summary["warnings"]
    assert "seq_len cuts 2 of the trace's 3 requests short, from up to 900 tokens to 24" in text


@pytest.mark.parametrize(
    ("task", "channels", "encodes", "passes"),
    [("", 4, False, 2), ("Img2Img", 4, True, 2), ("InstructPix2Pix", 8, True, 3)],
)
def test_what_a_pipeline_runs(tmp_path, task, channels, encodes, passes):
    index = {"_class_name": f"StableDiffusion{task}Pipeline", "scheduler": ["diffusers", "PNDM"]}
    path = pipeline(tmp_path, UNET | {"in_channels": channels}, **index)
    model = staged.load(path, staged.Settings(Sizes()))
    copies = {stage.name: stage.copies for stage in model.stages}
    assert ("vae_encoder" in copies, copies["denoiser"], model.warnings) == (encodes, passes, ())


def test_what_a_pipeline_has_beyond_that_is_named(tmp_path):
    index = {"_class_name": "ControlNetPipeline", "controlnet": ["diffusers", "ControlNetModel"]}
    path = pipeline(tmp_path, **index, safety_checker=[None, None])
    unknown, untimed = staged.load(path, staged.Settings(Sizes())).warnings
    assert "ControlNetPipeline" in unknown
    assert untimed.endswith(": controlnet.")


def test_memory_holds_skip_connections_and_what_a_norm_reads(models):
    _, _, denoiser, vae = staged.load(models["sdxl"], staged.Settings(Sizes(batch=4))).stages
    # In the middle: three images of each level, of which the first has the level before's width.
    skips = 3 * 320 * 128**2 + (320 + 2 * 640) * 64**2 + (640 + 2 * 1280) * 32**2
    (middle,) = (x for x in denoiser.parts if x.graph.name == "layer 32x32")
    assert middle.held_bytes == 4 * 2 * (skips + 1280 * 32**2)  # and its own residual
    (last,) = (x for x in vae.parts if x.graph.name == "resnet 256x1024x1024")
    assert last.held_bytes == 4 * 2 * 128 * 1024**2


def test_the_scratchpad_holds_what_a_part_keeps(models):
    spec = catalog.load("inf2.xlarge")
    part = staged.load(models["unet"], staged.Settings(Sizes())).stages[0].parts[0]
    work = list(costs_of([part], Options(), spec, 1))
    plain, holding = (
        scratchpad_bytes([part._replace(held_bytes=n)], work, spec) for n in (0, 2**32)
    )
    assert holding - plain == 2**32


def test_the_scratchpad_holds_all_tiles_of_an_image(tmp_path):
    tiles = {"image_grid_pinpoints": [[2**16, 2**17]]}  # 2 million of 64 patches
    model = save(tmp_path, {"config.json": LLAVA | tiles})
    reader = ImageReader(
        model, ShardedDecoder(decoders.load(model), catalog.load(ON["on"]), 1), None
    )
    needs = reader.beside({"constants": 0, "model_shared_scratchpad": 0})
    assert needs["model_shared_scratchpad"] >= 2**21 * 64 * (3 * 8 * 8 + 48) * 2


@pytest.mark.parametrize(
    ("size", "tiles", "tokens"), [(None, 5, 2928), ((640, 480), 5, 2340), ((600, 300), 3, 1752)]
)
def test_the_tiles_and_tokens_of_an_image_on_a_grid(size, tiles, tokens):
    """576 for the whole image, and a row's patches and one more for each row that it fills."""
    grids = {"image_grid_pinpoints": [[336, 672], [672, 336], [672, 672], [1008, 336]]}
    values = {"vision_config": TOWER | {"image_size": 336, "patch_size": 14}}
    one, tiled = (
        image_encoder(each, "", 48, staged.Settings(Sizes()), sides)
        for each, sides in ((values, None), (values | grids, size))
    )
    assert tiled.tokens == tokens
    assert [x.times for x in tiled.parts] == [tiles * x.times for x in one.parts]


def test_a_multimodal_config_may_be_flat(tmp_path):
    outer = {"model_type": "qwen2_5_vl", "architectures": ["Qwen2_5_VLForConditionalGeneration"]}
    flat = save(tmp_path / "flat", {"config.json": LLAMA | outer})
    plain = save(tmp_path / "plain", {"config.json": LLAMA | {"model_type": "qwen2"}})
    assert decoders.load(flat).params == decoders.load(plain).params


def test_an_image_adds_its_encoder_to_the_first_token(models):
    model = models["llava"]
    none, two = (cyclebed.profile(model, **ON, seq_len=256, images=n).summary for n in (0, 2))
    layer = 4 * 48 * 48 + 2 * 64 * 48 + 2 * 48 * 96
    assert two["macs"] - none["macs"] == 2 * 64 * (3 * 8 * 8 * 48 + 2 * layer + 2 * 48 * 48)
    assert two["tpot_ms"] == none["tpot_ms"]
    assert not any("Only the language" in text for text in two["warnings"])

    def served(images):
        keys = {"kind": "llm", "input_tokens": 200, "output_tokens": 2, "images": images}
        return run(model, LONE, **keys).summary

    runs = served(0), served(2)
    plain_ms, seeing_ms = (each["workloads"]["w"]["ttft_ms"]["mean"] for each in runs)
    assert seeing_ms - plain_ms == pytest.approx(two["ttft_ms"] - none["ttft_ms"])
    said = [each["accuracy"][0]["text"] for each in (none, two, *runs)]
    assert [text.startswith("No image encoder") for text in said] == [False, True, False, True]


def test_a_sentence_model_returns_one_embedding(tmp_path):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3": "Normalize"}
    files = {
        "config.json": {"model_type": "bert", "architectures": ["BertForMaskedLM"], **TOWER},
        "modules.json": [{"path": path, "type": f"models.{x}"} for path, x in kinds.items()],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        "2_Dense/config.json": {"out_features": 10},
    }
    graph = loader.load(save(tmp_path, files), Sizes(batch=3, seq_len=8))
    assert [(x.name, x.shape) for x in graph.outputs] == [("sentence_embedding", (3, 10))]
    assert graph.macs == 3 * (2 * 8 * (4 * 48 * 48 + 2 * 8 * 48 + 2 * 48 * 96) + 2 * 48 * 10)
    assert len(loader.files_of(tmp_path)) == len(files)


@pytest.mark.parametrize(
    ("model", "like"),
    [
        ("resnet18", "cnn"),
        ("mobilenet_v2", "depthwise"),
        ("vit-base-patch16-224", "vit"),
        ("gpt2", "encoder"),
    ],
)
def test_what_a_network_is_like(model, like):
    assert architecture_of(loader.load(model, Sizes())) == like


def test_parts_of_staged_models_are_like_nothing_that_was_measured(models):
    sound, _ = staged.load(models["whisper"], staged.Settings(Sizes())).stages
    _, denoiser, _ = staged.load(models["unet"], staged.Settings(Sizes())).stages
    resnet = next(part for part in denoiser.parts if part.graph.name.startswith("resnet"))
    assert {architecture_of(part.graph) for part in (sound.parts[0], resnet)} == {"other"}


def test_an_unmeasured_network_is_given_the_widest_error():
    (said,) = cyclebed.profile("mobilenet_v1", **ON).summary["accuracy"]
    (measured,) = cyclebed.profile("resnet18", **ON).summary["accuracy"]
    assert said["text"].startswith("Nothing like this network has been measured")
    assert (said["rows"], said["median_error"] > 5 * measured["median_error"]) == (0, True)


def test_without_pytorch_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr("cyclebed.models.pytorch.versions", lambda: None)
    with pytest.raises(
        InputError, match=r'"mpnet" is read through PyTorch: pip install .*\[torch\]'
    ):
        cyclebed.profile(save(tmp_path, {"config.json": {"model_type": "mpnet"}}), **ON)
