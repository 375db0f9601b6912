"""Small configs of models that run in stages."""

import json

T5 = {
    "model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "d_model": 64, "d_kv": 16,
    "d_ff": 128, "num_heads": 8, "num_layers": 2, "num_decoder_layers": 3, "vocab_size": 500,
    "feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0,
}  # fmt: skip
_TWO_STACKS = {
    "d_model": 64, "encoder_layers": 2, "decoder_layers": 3, "encoder_attention_heads": 4,
    "decoder_attention_heads": 4, "encoder_ffn_dim": 128, "decoder_ffn_dim": 96, "vocab_size": 500,
}  # fmt: skip
BART = {"model_type": "bart", "architectures": ["BartForConditionalGeneration"], **_TWO_STACKS}
WHISPER = {
    "model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"], **_TWO_STACKS,
    "num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 40, "pad_token_id": 0,
}  # fmt: skip
UNET = {
    "_class_name": "UNet2DConditionModel", "sample_size": 8, "in_channels": 4, "out_channels": 4,
    "block_out_channels": [32, 64], "layers_per_block": 1, "attention_head_dim": [1, 2],
    "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"], "cross_attention_dim": 48,
    "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"], "transformer_layers_per_block": [1, 2],
}  # fmt: skip
VAE = {"_class_name": "AutoencoderKL", "block_out_channels": [32, 64], "layers_per_block": 1}
PIXART = {
    "_class_name": "PixArtTransformer2DModel", "num_layers": 2, "num_attention_heads": 2,
    "attention_head_dim": 24, "cross_attention_dim": 48, "caption_channels": 40, "patch_size": 2,
    "in_channels": 4, "out_channels": 8, "sample_size": 8,
}  # fmt: skip
TOWER = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 96,
}
CLIP = {
    "model_type": "clip", "architectures": ["CLIPModel"], "projection_dim": 32,
    "text_config": TOWER | {"vocab_size": 500}, "vision_config": TOWER | {"image_size": 64},
}  # fmt: skip


def save(folder, files):
    for name, values in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(values))
    return str(folder)


def pipeline(folder, denoiser=UNET, **listed):
    """As diffusers saves one."""
    kind = "unet" if "block_out_channels" in denoiser else "transformer"
    parts = {kind: denoiser, "vae": VAE, "text_encoder": TOWER | {"vocab_size": 500}}
    index = {"_class_name": "StableDiffusionPipeline", "text_encoder_2": [None, None]} | listed
    index |= {name: ["library", "Class"] for name in parts}
    return save(
        folder, {"model_index.json": index} | {f"{k}/config.json": v for k, v in parts.items()}
    )
