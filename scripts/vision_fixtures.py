"""Makes the tiny vision models and the pictures in tests/fixtures/vision, with what transformers predicts.

Usage: vision_fixtures.py CONVERT_HF_TO_GGUF_PY

Each model answers one message with two pictures, neither square nor of the position table's size.
Patches have 4 pixels.
The script also records what SmolVLM-256M-Instruct says about examples/parcel.png.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import qwen4_checkpoints
import tiny_checkpoints as tiny
import torch
import transformers
from gguf_fixtures import convert
from PIL import Image, ImageOps
from safetensors.torch import save_file

FOLDER = tiny.FIXTURES / "vision"
PICTURES = FOLDER / "pictures"
REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
NEW_TOKENS = 12
EXIF_ORIENTATION = 0x0112
QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
SMOLVLM_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SMOLVLM_TOKENS += [f"<row_{row}_col_{column}>" for row in range(1, 4) for column in range(1, 4)]
VOCAB_SIZE = 368
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}PLACEHOLDER{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
QWEN_TOWER = {
    **{"depth": 3, "hidden_size": 24, "num_heads": 2, "intermediate_size": 43, "out_hidden_size": 42},
    **{"patch_size": 4, "temporal_patch_size": 2, "spatial_merge_size": 2, "num_position_embeddings": 25},
    "deepstack_visual_indexes": [],
}
QWEN_PREPROCESSING = {
    **{"patch_size": 4, "temporal_patch_size": 2, "merge_size": 2},
    **{"image_mean": [0.5, 0.4, 0.3], "image_std": [0.5, 0.25, 0.3]},
    "size": {"shortest_edge": 1024, "longest_edge": 3072},
}
SMOLVLM_TOWER = {
    **{"num_hidden_layers": 2, "hidden_size": 24, "num_attention_heads": 2, "intermediate_size": 43},
    **{"patch_size": 4, "image_size": 24},
}
SMOLVLM_PREPROCESSING = {"max_image_size": {"longest_edge": 24}, "size": {"longest_edge": 72}, "resample": 1}
MROPE = {"rope_type": "default", "rope_theta": 50.0, "mrope_interleaved": True, "mrope_section": [6, 4, 2]}
QWEN3 = {**tiny.GROUPED, "num_hidden_layers": 3, "rope_parameters": MROPE}
DEEPSTACK = {**QWEN_TOWER, "deepstack_visual_indexes": [0, 2]}
# Each model's type, its decoder and its tower.
MODELS: dict[str, tuple[str, tiny.Json, tiny.Json]] = {
    "qwen3-vl": ("qwen3_vl", QWEN3, DEEPSTACK),
    "qwen3-vl-moe": ("qwen3_vl_moe", {**QWEN3, **tiny.EXPERTS, "norm_topk_prob": True}, DEEPSTACK),
    "qwen3.5": ("qwen3_5", {**tiny.HYBRID, "full_attention_interval": 2}, QWEN_TOWER),
    "qwen4": ("qwen4", qwen4_checkpoints.DENSE.settings, QWEN_TOWER),
    "qwen4-moe": ("qwen4_moe", qwen4_checkpoints.SPARSE.settings, QWEN_TOWER),
    "smolvlm": ("idefics3", {"model_type": "llama", "rope_theta": 500.0}, SMOLVLM_TOWER),
}


def noise(width: int, height: int, seed: int) -> Image.Image:
    """Smooth enough to survive JPEG, and different in every part."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 6, width // 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def save_pictures() -> None:
    """Each file in `saved` has beside it the PNG that a person sees in it."""
    noise(93, 50, 1).save(PICTURES / "wide.png")
    noise(93, 50, 2).save(PICTURES / "wide-other.png")
    noise(19, 30, 3).save(PICTURES / "tall.png")
    saved = PICTURES / "saved"
    saved.mkdir()
    picture = noise(40, 24, 4)
    turned = Image.Exif()
    turned[EXIF_ORIENTATION] = 6
    with_alpha = picture.copy()
    with_alpha.putalpha(noise(40, 24, 5).convert("L"))
    grey = picture.convert("L")
    picture.save(saved / "turned.jpg", exif=turned, subsampling=0)
    picture.save(saved / "turned.png", exif=turned)
    picture.save(saved / "turned.webp", exif=turned, lossless=True)
    picture.save(saved / "progressive.jpg", progressive=True)
    picture.save(saved / "lossy.webp")
    picture.convert("CMYK").save(saved / "cmyk.jpg", quality=95)
    picture.save(saved / "animated.gif", save_all=True, append_images=[noise(40, 24, 6)])
    picture.quantize(8).save(saved / "palette.png", transparency=3)
    with_alpha.save(saved / "alpha.png")
    with_alpha.save(saved / "alpha.webp", lossless=True)
    grey.save(saved / "grey.jpg")
    for path in list(saved.iterdir()):
        seen = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
        Image.alpha_composite(Image.new("RGBA", seen.size, "white"), seen).convert("RGB").save(f"{path}.seen.png")
    # Pillow would clip 16 bits to 8, and not scale them.
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(saved / "grey16.png")
    grey.convert("RGB").save(saved / "grey16.png.seen.png")


def message(texts: list[str]) -> list[dict[str, Any]]:
    """One message, with a picture before each text."""
    parts = [part for text in texts for part in ({"type": "image"}, {"type": "text", "text": text})]
    return [{"role": "user", "content": parts}]


def qwen_inputs(tokenizer: Any, pictures: list[Image.Image], prompt: str) -> dict[str, Any]:
    """As Qwen3VLProcessor, which cannot be made without torchvision."""
    inputs = transformers.Qwen2VLImageProcessorPil(**QWEN_PREPROCESSING)(pictures, return_tensors="pt")
    pad = "<|image_pad|>"
    first, *pieces = prompt.split(pad)
    counts = (inputs["image_grid_thw"].prod(-1) // 4).tolist()
    text = first + "".join(pad * count + piece for count, piece in zip(counts, pieces, strict=True))
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    return {**inputs, "input_ids": ids, "mm_token_type_ids": (ids == tokenizer.convert_tokens_to_ids(pad)).int()}


@torch.no_grad()
def expected(model: Any, inputs: dict[str, Any]) -> tiny.Json:
    """A greedy continuation, of which each step is a whole pass without a cache."""
    inputs.pop("attention_mask", None)
    record: tiny.Json = {"prompt_tokens": inputs["input_ids"].shape[1], "tokens": [], "log_probs": []}
    for _ in range(NEW_TOKENS):
        log_probs = model(**inputs, use_cache=False).logits[0, -1].log_softmax(-1)
        token = log_probs.argmax()
        record["tokens"].append(int(token))
        record["log_probs"].append(round(float(log_probs[token]), 6))
        inputs["input_ids"] = torch.cat([inputs["input_ids"], token.view(1, 1)], 1)
        if "mm_token_type_ids" in inputs:
            inputs["mm_token_type_ids"] = torch.nn.functional.pad(inputs["mm_token_type_ids"], (0, 1))
    return record


def save_model(name: str) -> None:
    model_type, decoder, tower = MODELS[name]
    is_qwen = model_type != "idefics3"
    folder = tiny.fresh_folder(f"vision/{name}")
    plain_tokenizer = tiny.make_tokenizer()
    plain_tokenizer.add_special_tokens(QWEN_TOKENS if is_qwen else SMOLVLM_TOKENS)
    plain_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    template = TEMPLATE.replace("PLACEHOLDER", "<|vision_start|><|image_pad|><|vision_end|>" if is_qwen else "<image>")
    (folder / "chat_template.jinja").write_text(template)
    tiny.write_json(folder / "tokenizer_config.json", {"eos_token": "<|im_end|>"})
    tiny.write_json(folder / "preprocessor_config.json", QWEN_PREPROCESSING if is_qwen else SMOLVLM_PREPROCESSING)

    token_id = plain_tokenizer.token_to_id
    text_config = {**tiny.COMMON, **decoder, "vocab_size": VOCAB_SIZE, "tie_word_embeddings": False, "pad_token_id": 0}
    config: dict[str, Any] = {"model_type": model_type, "text_config": text_config, "vision_config": tower}
    config["tie_word_embeddings"] = False
    if is_qwen:
        keys = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
        config |= dict(zip(keys, map(token_id, QWEN_TOKENS), strict=True))
    else:
        config |= {"image_token_id": token_id("<image>"), "scale_factor": 2, "pad_token_id": 0}
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.for_model(**json.loads(json.dumps(config))),
        attn_implementation="eager",
        experts_implementation="eager",
        dtype=torch.float32,
    ).eval()
    fixture = tiny.Fixture(name, model_type, {})
    tiny.randomise(model, fixture)
    for parameter, weight in model.named_parameters():
        if "patch_embed" in parameter and weight.ndim > 1:
            weight.data /= 4
        # The pictures' tokens are never predicted, since transformers would take them for pictures.
        if parameter == "lm_head.weight":
            weight.data[token_id("<think>") :] = 0
    tensors = {key: value.clone() for key, value in model.state_dict().items()}
    tensors = {
        key: value.to(tiny.stored_type(key, fixture)) if value.is_floating_point() else value
        for key, value in tensors.items()
    }
    save_file(tensors, folder / "model.safetensors")
    tiny.write_json(folder / "config.json", config | {"architectures": [type(model).__name__]})

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=plain_tokenizer, chat_template=template)
    prompt = tokenizer.apply_chat_template(message(["Is that right?", "The lamp arrived in pieces."]), tokenize=False)
    pictures = [Image.open(PICTURES / file).convert("RGB") for file in ("wide.png", "tall.png")]
    if is_qwen:
        inputs = qwen_inputs(tokenizer, pictures, str(prompt))
    else:
        images = transformers.Idefics3ImageProcessorPil(**SMOLVLM_PREPROCESSING)
        processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=9)
        inputs = dict(processor(text=[prompt], images=[pictures], return_tensors="pt"))
    tiny.write_json(folder / "expected.json", expected(model, inputs), indent=None)
    if name == "qwen3.5":
        save_as_mlx(folder, tensors)


def save_as_mlx(source: Path, tensors: tiny.Tensors) -> None:
    """With the names and the layouts that mlx-vlm's `sanitize` gives."""
    folder = FOLDER / f"{source.name}-mlx"
    shutil.copytree(source, folder)
    norms = ("input_layernorm", "post_attention_layernorm", "model.norm", "q_norm", "k_norm")
    converted = {}
    for name, tensor in tensors.items():
        name = name.replace("model.visual", "vision_tower").replace("model.language_model", "language_model.model")
        if name.endswith("patch_embed.proj.weight"):
            tensor = tensor.permute(0, 2, 3, 4, 1)
        elif name.endswith("conv1d.weight"):
            tensor = tensor.transpose(1, 2)
        elif name.removesuffix(".weight").endswith(norms):
            tensor = tensor.float() + 1
        converted[name.replace("lm_head", "language_model.lm_head")] = tensor.contiguous()
    save_file(converted, folder / "model.safetensors")


def save_as_gguf(name: str, *flags: str) -> None:
    source = FOLDER / name
    folder = tiny.fresh_folder(f"vision/{name}-gguf")
    architecture = json.loads((source / "config.json").read_text())["architectures"][0]
    convert(source, architecture, folder / "model.gguf", "f32", *flags)
    convert(source, architecture, folder / "mmproj-model.gguf", "f32", "--mmproj")


def save_real_expected() -> None:
    model = transformers.AutoModelForImageTextToText.from_pretrained(REAL_MODEL, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    images = transformers.Idefics3ImageProcessorPil.from_pretrained(REAL_MODEL, size={"longest_edge": 1024})
    template = json.loads(Path(transformers.utils.cached_file(REAL_MODEL, "chat_template.json")).read_text())
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=64, **template)
    prompt = processor.apply_chat_template(message(["Describe the picture."]), add_generation_prompt=True)
    picture = Image.open(tiny.FIXTURES.parent.parent / "examples" / "parcel.png").convert("RGB")
    inputs = dict(processor(text=[prompt], images=[[picture]], return_tensors="pt"))
    # With a cache, the tower runs once, and not at each step.
    output = model.generate(
        **inputs, max_new_tokens=NEW_TOKENS, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    prompt_tokens = inputs["input_ids"].shape[1]
    tokens = output.sequences[0, prompt_tokens:].tolist()
    steps = zip(output.logits, tokens, strict=True)
    log_probs = [round(float(logits[0].log_softmax(-1)[token]), 6) for logits, token in steps]
    record = {"prompt_tokens": prompt_tokens, "tokens": tokens, "log_probs": log_probs}
    tiny.write_json(FOLDER / "smolvlm-256m.json", record, indent=None)


def main() -> None:
    tiny.fresh_folder("vision/pictures")
    shutil.rmtree(FOLDER / "qwen3.5-mlx", ignore_errors=True)
    qwen4_checkpoints.break_ties_by_position()
    save_pictures()
    for name in MODELS:
        save_model(name)
    save_as_gguf("qwen3-vl")
    save_as_gguf("qwen3.5", "--no-mtp")
    save_real_expected()


if __name__ == "__main__":
    main()
