"""Makes the tiny embedders and rerankers in tests/fixtures/retrieval, with what their references give.

The references are sentence-transformers and transformers. The first argument is llama.cpp's converter. A variant is
stored as the files in which it differs from `embedder` or `reranker`.
"""

import filecmp
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tiny_checkpoints as tiny
import torch
import transformers
from gguf_fixtures import convert
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling
from tokenizers import Tokenizer, processors

TASK = "Given a web search query, retrieve relevant passages that answer the query"
PROMPTS = {"query": f"Instruct: {TASK}\nQuery:", "document": ""}
TEXTS = ["The lamp arrived in pieces.", "x", "Wo ist mein Päckchen? 🦀 It's been two weeks, and nobody answers."]
QUERY = "Is the lamp broken?"
RERANKER_START = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
RERANKER_END = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
PAIR_TEMPLATE = (
    "{% for message in messages %}{% if message.role == 'system' %}Task: {{ message.content }}\n"
    "{% elif message.role == 'query' %}<|im_start|>Q: {{ message.content }}\n"
    "{% elif message.role == 'document' %}D: {{ message.content }}<|im_end|>{% endif %}{% endfor %}"
)
MODEL = tiny.Fixture("retrieval", "qwen3", {**tiny.GROUPED, "tie_word_embeddings": False}, dtype=torch.float32)
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_tokenizer(folder: Path, appends_end: bool) -> None:
    """As Qwen3-Embedding's, it may append a token that is not its `eos_token`."""
    description = json.loads((tiny.FIXTURES / "qwen3" / "tokenizer.json").read_text())
    vocabulary = description["model"]["vocab"]
    for word, parts in {"ye": ["y", "e"], "yes": ["ye", "s"], "no": ["n", "o"]}.items():
        if word not in vocabulary:
            vocabulary[word] = len(vocabulary)
            description["model"]["merges"].append(parts)
    description["added_tokens"] = [token for token in description["added_tokens"] if token["special"]]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_tokens(["<think>", "</think>"])
    if appends_end:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
        )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    tiny.write_json(folder / "tokenizer_config.json", settings)


def save_model(folder: Path, tensors: tiny.Tensors, architecture: str, **settings: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tiny.write_json(folder / "config.json", MODEL.config | {"architectures": [architecture]} | settings)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


def save_old_modules(folder: Path, width: int, flags: list[str], normalizes: bool = True) -> None:
    """The files as sentence-transformers wrote them up to version 5."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")][: 2 + normalizes]
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(modules)
    ]
    tiny.write_json(folder / "modules.json", listed)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    known = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens", "cls_token"]
    pooling = {"word_embedding_dimension": width} | {f"pooling_mode_{flag}": flag in flags for flag in known}
    tiny.write_json(folder / "1_Pooling" / "config.json", pooling)
    tiny.write_json(folder / "config_sentence_transformers.json", {"prompts": PROMPTS, "default_prompt_name": None})


def embeddings(folder: Path, **settings: Any) -> tiny.Json:
    """Each text alone, so that padding plays no part."""
    model = SentenceTransformer(str(folder), model_kwargs={"dtype": torch.float32})

    def encode(**more: Any) -> list[list[float]]:
        return [tiny.rounded(model.encode(text, convert_to_tensor=True, **settings, **more)) for text in TEXTS]

    return {"plain": encode(), "query": encode(prompt_name="query")}


def qwen_logits(folder: Path, model_class: Any) -> list[float]:
    """The recipe of Qwen3-Reranker's model card."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = model_class.from_pretrained(folder, dtype=torch.float32)
    found = []
    for document in TEXTS:
        parts = [RERANKER_START, f"<Instruct>: {TASK}\n<Query>: {QUERY}\n<Document>: {document}", RERANKER_END]
        tokens = [token for part in parts for token in tokenizer.encode(part, add_special_tokens=False)]
        logits = model(torch.tensor([tokens])).logits[0]
        if logits.ndim == 1:
            found.append(logits[0])
        else:
            yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
            found.append(logits[-1, yes] - logits[-1, no])
    return tiny.rounded(torch.stack(found))


def store_difference(folder: Path, base: Path, out: Path) -> None:
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        is_same = (base / name).is_file() and filecmp.cmp(path, base / name, shallow=False)
        if path.is_file() and not is_same and path.name != "README.md":
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, out / name)


def saved_by_version_6(base: Path, folder: Path, later_modules: list[Any], **settings: Any) -> None:
    model = SentenceTransformer(modules=[Transformer(str(base)), *later_modules], prompts=PROMPTS, **settings)
    model.save(str(folder))
    # The weights are the same, so the base's copy serves.
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        shutil.copy(base / name, folder)


def make_embedders(out: Path, work: Path, tensors: tiny.Tensors) -> tiny.Json:
    base = out / "embedder"
    width = MODEL.config["hidden_size"]
    bare = {name.removeprefix("model."): tensor for name, tensor in tensors.items() if name != "lm_head.weight"}
    save_model(base, bare, "Qwen3ForCausalLM")
    save_tokenizer(base, appends_end=True)
    save_old_modules(base, width, ["lasttoken"])
    expected = {"embedder": embeddings(base)}

    def add_variant(name: str) -> None:
        expected[name] = embeddings(work / name)
        store_difference(work / name, base, out / name)

    shutil.copytree(base, work / "every-mode")
    flags = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens", "cls_token"]
    save_old_modules(work / "every-mode", width, flags, normalizes=False)
    add_variant("every-mode")

    pooling = Pooling(width, ["weightedmean", "cls", "mean"], include_prompt=False)
    layers = [pooling, Dense(3 * width, 20), Dense(20, 12, bias=False, activation_function=None), Normalize()]
    saved_by_version_6(base, work / "dense", layers, default_prompt_name="query")
    add_variant("dense")

    shutil.copytree(base, work / "with-template")
    shutil.copy(tiny.FIXTURES / "qwen3" / "chat_template.jinja", work / "with-template")
    saved_by_version_6(work / "with-template", work / "chat", [Pooling(width, "lasttoken"), Normalize()])
    add_variant("chat")

    shutil.copytree(base, work / "short")
    tiny.write_json(work / "short" / "sentence_bert_config.json", {"max_seq_length": 90})
    add_variant("short")

    shutil.copytree(base, work / "gguf")
    convert(work / "gguf", "Qwen3ForCausalLM", out / "embedder.gguf", "f32")
    return expected


def make_rerankers(out: Path, work: Path, tensors: tiny.Tensors) -> tiny.Json:
    base = out / "reranker"
    save_model(base, tensors, "Qwen3ForCausalLM")
    save_tokenizer(base, appends_end=False)
    expected = {"reranker": qwen_logits(base, transformers.AutoModelForCausalLM)}

    classifier = work / "classifier"
    shutil.copytree(base, classifier)
    body = {name: tensor for name, tensor in tensors.items() if name != "lm_head.weight"}
    score = {"score.weight": torch.randn(1, MODEL.config["hidden_size"]) / 4}
    labels = {"id2label": {"0": "LABEL_0"}, "pad_token_id": 0}
    save_model(classifier, body | score, "Qwen3ForSequenceClassification", **labels)
    expected["classifier"] = qwen_logits(classifier, transformers.AutoModelForSequenceClassification)
    store_difference(classifier, base, out / "classifier")

    shutil.copytree(base, work / "pairs")
    (work / "pairs" / "chat_template.jinja").write_text(PAIR_TEMPLATE)
    settings: tiny.Json = {"prompts": {"query": TASK}, "default_prompt_name": "query"}
    CrossEncoder(str(work / "pairs"), activation_fn=torch.nn.Identity(), **settings).save(str(work / "cross-encoder"))
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        shutil.copy(base / name, work / "cross-encoder")
    encoder = CrossEncoder(str(work / "cross-encoder"))
    expected["cross-encoder"] = [round(float(encoder.predict((QUERY, text))), 6) for text in TEXTS]
    store_difference(work / "cross-encoder", base, out / "cross-encoder")

    # The converter knows a reranker by its folder's name.
    shutil.copytree(base, work / "qwen3-reranker")
    convert(work / "qwen3-reranker", "Qwen3ForCausalLM", out / "reranker.gguf", "f32")
    return expected


def real_references(work: Path) -> tiny.Json:
    """SmolLM2, with a list of modules added."""
    folder = work / "real"
    folder.mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (folder / name).symlink_to(hf_hub_download(REAL_MODEL, name))
    expected = {"logits": qwen_logits(folder, transformers.AutoModelForCausalLM)}
    for mode, flag in {"last": "lasttoken", "mean": "mean_tokens"}.items():
        save_old_modules(folder, 576, [flag])
        expected[mode] = embeddings(folder)["plain"]
    return expected


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = tiny.build(MODEL.config)
    tiny.randomise(model, MODEL)
    out = tiny.fresh_folder("retrieval")
    with tempfile.TemporaryDirectory() as work:
        expected = {
            "texts": TEXTS,
            "query": QUERY,
            "embeddings": make_embedders(out, Path(work), model.state_dict()),
            "logits": make_rerankers(out, Path(work), model.state_dict()),
            "real": real_references(Path(work)),
        }
    tiny.write_json(out / "expected.json", expected, indent=None)


if __name__ == "__main__":
    main()
