"""Checkpoint folders with random weights, built offline, in the architecture and prompt format of each family.

    folder = tiny_model("qwen3_vl", tmp_path / "model")    # then --model hf/FOLDER
    adapter = tiny_adapter(folder, tmp_path / "adapter")
    folder = real_model(shared / "data/models/qwen3-vl-4b", tmp_path / "model")    # with the published small files

Their replies are noise, but noise that changes with any pixel, word or position. Importing this needs no torch.
"""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

DEVICE = os.environ.get("EGOQA_TEST_DEVICE", "cpu")
EXACT = {"device": DEVICE, "dtype": "float32"}
"""The settings with which tests run and train these models."""

FAMILIES = ("qwen3_vl", "qwen2_vl", "smolvlm", "video_llava")
NEWER = ("qwen2_5_vl", "qwen3_vl_moe", "qwen3_5", "internvl", "gemma3", "gemma4")
"""Architectures for which egoqa has no code of their own."""
OTHER = "llava"
"""One more of those, whose template drops the system message."""
ONEVISION = "llava_onevision"
"""Its template puts all frames first, and a frame's tokens depend on whether it is the only one."""

_TEXT = (
    "system user assistant System: User: Assistant: USER: ASSISTANT: You answer questions about first-person video. "
    "Which tool is held in the left hand? What happens next, and where is it? How many seconds? [Frame at 2.0s] "
    "That is correct. Say which visual evidence decided it. Warm-up complete. Final Answer: Yes No yes no "
    + " ".join(ascii_uppercase)
)


def _parts(image: str, video: str = "") -> str:
    return (
        "{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}"
        f"{{% elif part.type == 'image' %}}{{{{ '{image}' }}}}{{% else %}}{{{{ '{video}' }}}}"
        "{% endif %}{% endfor %}"
    )


_CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    + _parts("<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>")
    + "{{ '<|im_end|>\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_QWEN2_SYSTEM = (
    "{% if messages[0].role != 'system' %}"
    "{{ '<|im_start|>system\\nYou are a helpful assistant.<|im_end|>\\n' }}{% endif %}"
)
_SMOL = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}"
    "{{ ':' if message.content[0].type == 'image' else ': ' }}"
    + _parts("<image>")
    + "{{ '<end_of_utterance>\\n' }}{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
# Like some published templates, this one leaves out the system message without a word.
_LLAVA = (
    "{% for message in messages if message.role != 'system' %}{{ message.role | upper }}: "
    + _parts("<image>\\n")
    + "{{ ' ' }}{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
_ONEVISION = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + ' ' }}"
    "{% for kind in ('image', 'video') %}{% for part in message.content if part.type == kind %}"
    "{{ '<' + kind + '>' }}{% endfor %}{% endfor %}"
    "{% for part in message.content if part.type == 'text' %}{{ '\\n' + part.text }}{% endfor %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
THINKING = _CHATML.replace(
    "assistant\\n' }}",
    "assistant\\n<think>\\n' }}{% if enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}",
)
"""A template for the Qwen families that thinks unless it is told not to."""

_SHAPE = {
    "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2,
}  # fmt: skip
_ROPE = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [4, 2, 2]}
_QWEN3_TEXT = {"head_dim": 16, "rope_parameters": _ROPE | {"mrope_interleaved": True}}
_TOWER = {"depth": 2, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
_QWEN3_TOWER = _TOWER | {"num_position_embeddings": 64, "deepstack_visual_indexes": [0]}
_GEMMA_TEXT = {"head_dim": 16, "sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
_SMALL = {  # for each architecture, what makes its language model and its vision tower small
    "qwen2_vl": ({"rope_parameters": _ROPE}, {"depth": 2, "embed_dim": 32, "hidden_size": 64, "num_heads": 2,
                                              "mlp_ratio": 2}),
    "qwen2_5_vl": ({"rope_parameters": _ROPE}, _TOWER | {"fullatt_block_indexes": [1]}),
    "qwen3_vl": (_QWEN3_TEXT, _QWEN3_TOWER),
    "qwen3_vl_moe": (_QWEN3_TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
                     _QWEN3_TOWER),
    "qwen3_5": ({"head_dim": 32, "rope_parameters": _QWEN3_TEXT["rope_parameters"] | {"partial_rotary_factor": 0.5},
                 "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 16,
                 "linear_value_head_dim": 16, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
                _TOWER | {"num_position_embeddings": 64}),
    "glm4v": ({"rope_parameters": _ROPE | {"mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5}}, _TOWER),
    "gemma4": (_GEMMA_TEXT | {"layer_types": _GEMMA_TEXT["layer_types"] * 2, "num_hidden_layers": 4,
                              "num_kv_shared_layers": 2, "global_head_dim": 32, "hidden_size_per_layer_input": 8,
                              "use_bidirectional_attention": "vision"},
               {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1,
                "num_key_value_heads": 1, "head_dim": 16, "position_embedding_size": 256}),
}  # fmt: skip


def tiny_model(
    family: str,
    folder: Path,
    seed: int = 0,
    *,
    text: dict[str, Any] | None = None,
    vision: dict[str, Any] | None = None,
    corpus: Sequence[str] = (_TEXT,),
    endless: bool = False,
    dtype: str = "float32",
    sharp: bool = True,
) -> Path:
    """`text` and `vision` replace entries of the two configurations, and the tokenizer learns its words from `corpus`.

    An `endless` model writes only visible tokens, so every reply is `max_tokens` long. Unless it is `sharp`, the
    weights are as transformers starts them: in a deep model, sharp attention would blow up every rounding error.
    """
    builders = {"smolvlm": _smol, "internvl": _internvl, "gemma3": _gemma3, "gemma4": _gemma4, ONEVISION: _onevision}
    processor, config = builders.get(family, _llava if "llava" in family else _qwen)(family, corpus)
    processor.save_pretrained(folder)
    own_text, own_vision = _SMALL.get(family, ({}, {}))
    shape = _SHAPE | {"max_position_embeddings": 65536} | _vocabulary(family, processor.tokenizer)
    config["text_config"] = shape | own_text | config.get("text_config", {}) | (text or {})
    config["vision_config"] = own_vision | config.get("vision_config", {}) | (vision or {})
    tokens = range(config["text_config"]["vocab_size"] if endless else 0)
    blank = [token for token in tokens if not processor.tokenizer.decode([token], skip_special_tokens=True).strip()]
    _save_weights(family, config, folder, seed, dtype, blank, sharp)
    return folder


def real_model(files: Path, folder: Path, seed: int = 0, *, text: dict[str, Any] | None = None) -> Path:
    """A published model's tokenizer, template, processor and context, with tiny random weights.

    Where `files` has no vocabulary, a small one is made around the model's own special tokens.
    """
    import transformers

    shutil.copytree(files, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    folder.chmod(0o755)
    published = transformers.AutoConfig.from_pretrained(folder)
    family, kept = published.model_type, ("vocab_size", "max_position_embeddings", "eos_token_id")
    config = {name: value for name, value in published.to_dict().items() if name.endswith("_token_id")}
    own = {name: value for name, value in published.text_config.to_dict().items() if name in kept}
    if (has_words := (files / "merges.txt").exists()) and not (files / "vocab.json").exists():
        _vocabulary_from_merges(folder)
    if not has_words:
        tokenizer, config = _stand_in_vocabulary(family, folder)
        own |= _vocabulary(family, tokenizer)
    tower = {"patch_size": published.vision_config.patch_size}
    config |= {"text_config": _SHAPE | own | _SMALL[family][0] | (text or {})}
    _save_weights(family, config | {"vision_config": tower | _SMALL[family][1]}, folder, seed, "float32", [])
    if has_words and (files / "generation_config.json").exists():
        shutil.copyfile(files / "generation_config.json", folder / "generation_config.json")
    return folder


def _vocabulary_from_merges(folder: Path) -> None:
    """Qwen numbers the 256 bytes first, and then the result of each merge in order."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import Qwen2Tokenizer

    lines = (folder / "merges.txt").read_text().splitlines()
    words = [
        *sorted(ByteLevel.alphabet()),
        *(line.replace(" ", "") for line in lines if not line.startswith("#version")),
    ]
    first_special = min(map(int, json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]))
    words += [f"<unused{number}>" for number in range(len(words), first_special)]
    (folder / "vocab.json").write_text(json.dumps({word: number for number, word in enumerate(words)}))
    # Qwen3.5's own tokenizer class reads only this file.
    Qwen2Tokenizer.from_pretrained(folder).backend_tokenizer.save(str(folder / "tokenizer.json"))


def _stand_in_vocabulary(family: str, folder: Path) -> tuple[Any, dict[str, int]]:
    """The tokenizer, and the ids that the model's configuration needs."""
    published = json.loads((folder / "tokenizer_config.json").read_text())
    roles = {name: token for name, token in published.items() if name.endswith("_token") and isinstance(token, str)}
    added = list(published.get("added_tokens_decoder", {}).values())
    specials = [*roles.values(), *(token["content"] for token in added if token["special"]), "<|video|>"]
    usual = {name: roles.pop(name) for name in ("bos_token", "eos_token", "pad_token") if name in roles}
    tokenizer = _tokenizer((_TEXT,), list(dict.fromkeys(specials)), extra_special_tokens=roles, **usual)
    tokenizer.add_tokens([token["content"] for token in added if not token["special"]])
    tokenizer.save_pretrained(folder)
    marks = {"image": "<|image|>", "video": "<|video|>"}
    if family == "glm4v":
        ends = {"start": "begin", "end": "end"}
        marks |= {f"{kind}_{end}": f"<|{word}_of_{kind}|>" for kind in marks for end, word in ends.items()}
    return tokenizer, _ids(tokenizer, marks)


def _vocabulary(family: str, tokenizer: Any) -> dict[str, Any]:
    sizes = ["vocab_size", "vocab_size_per_layer_input"] if family == "gemma4" else ["vocab_size"]
    roles = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    return dict.fromkeys(sizes, len(tokenizer)) | roles


def _ids(tokenizer: Any, marks: dict[str, str]) -> dict[str, Any]:
    return {f"{name}_token_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()}


def _save_weights(
    family: str, config: dict[str, Any], folder: Path, seed: int, dtype: str, never: list[int], sharp: bool = True
) -> None:
    """The model never chooses the tokens in `never`."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    config["tie_word_embeddings"] = config["text_config"].setdefault("tie_word_embeddings", False)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        settings = transformers.AutoConfig.for_model(family, **config)
        model = transformers.AutoModelForImageTextToText.from_config(settings, dtype=dtype)
        # The usual small start leaves attention flat, and then positions and frames hardly matter.
        for name, weight in model.named_parameters() if sharp else ():
            if weight.ndim > 1:
                width = weight.shape[-1] if "experts" in name else weight[0].numel()
                weight.normal_(std=0.5 if "embed_tokens" in name else 1.5 * width**-0.5)
            elif "q_norm" in name and family != "gemma4":
                weight.fill_(2.5)
            elif "A_log" in name:
                weight.fill_(-5)  # so that linear attention remembers a whole prompt
        model.get_output_embeddings().weight[never] = 0
    model.save_pretrained(folder)


def tiny_adapter(model: Path, folder: Path, seed: int = 0) -> Path:
    """A LoRA adapter on all linear layers that visibly changes the replies."""
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForImageTextToText.from_pretrained(model)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        config = peft.LoraConfig(r=4, lora_alpha=4, target_modules="all-linear", init_lora_weights=False)
        peft.get_peft_model(base, config).save_pretrained(folder)
    return folder


def tiny_embedder(folder: Path) -> Path:
    """A SigLIP for `embed/FOLDER`, which takes texts of 8 tokens."""
    import torch
    import transformers as t

    tokenizer = _tokenizer((_TEXT,), ["<pad>"], pad_token="<pad>", model_input_names=["input_ids"])
    t.SiglipProcessor(t.SiglipImageProcessor(size={"height": 32, "width": 32}), tokenizer).save_pretrained(folder)
    tower = _vit(32, 8)
    text = {name: value for name, value in tower.items() if name not in ("image_size", "patch_size")}
    text |= {"max_position_embeddings": 8} | _vocabulary("siglip", tokenizer)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        t.SiglipModel(t.SiglipConfig(text_config=text, vision_config=tower)).save_pretrained(folder)
    return folder


def _tokenizer(corpus: Sequence[str], specials: list[str], *, opening: bool = False, **roles: Any) -> Any:
    """Byte-level BPE. With `opening`, it starts every text with its first special token, as Llama's does."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(
        corpus, trainers.BpeTrainer(vocab_size=4000, initial_alphabet=alphabet, show_progress=False)
    )
    core.add_special_tokens(specials)
    if opening:
        first = (specials[0], core.token_to_id(specials[0]))
        core.post_processor = processors.TemplateProcessing(single=f"{specials[0]} $A", special_tokens=[first])
    return PreTrainedTokenizerFast(tokenizer_object=core, **roles)


def _qwen(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    marks |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *marks.values()]
    tokenizer = _tokenizer(corpus, specials, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    if family == "qwen3_5":
        tokenizer.add_tokens(["<think>", "</think>"])
    if family.startswith("qwen2"):
        kind = t.Qwen2VLProcessor if family == "qwen2_vl" else t.Qwen2_5_VLProcessor
        images, videos = t.Qwen2VLImageProcessor(), t.Qwen2VLVideoProcessor()
        return kind(images, tokenizer, videos, chat_template=_QWEN2_SYSTEM + _CHATML), _ids(tokenizer, marks)
    # The published minimum size, which enlarges small frames unless egoqa prevents it.
    images = t.Qwen2VLImageProcessor(patch_size=16, size={"shortest_edge": 65536, "longest_edge": 16777216})
    # As in the small Qwen3.5 models, a reply begins with an empty reasoning that later turns do not show.
    template = THINKING.replace("is false", "is not true") if family == "qwen3_5" else _CHATML
    processor = t.Qwen3VLProcessor(images, tokenizer, t.Qwen3VLVideoProcessor(), chat_template=template)
    return processor, _ids(tokenizer, marks)


def _chatml(corpus: Sequence[str], marks: dict[str, str], image: str, video: str = "") -> tuple[Any, str]:
    """A tokenizer that has `marks` as its named tokens, and a template that writes `image` and `video`."""
    roles = {"eos_token": "<|im_end|>", "pad_token": "<pad>"}
    tokenizer = _tokenizer(
        corpus, ["<|im_start|>", *roles.values(), *marks.values()], extra_special_tokens=marks, **roles
    )
    template = _CHATML.replace("<|vision_start|><|image_pad|><|vision_end|>", image)
    return tokenizer, template.replace("<|vision_start|><|video_pad|><|vision_end|>", video)


def _internvl(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    marks = {"start_image_token": "<img>", "end_image_token": "</img>"}
    marks |= {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
    tokenizer, template = _chatml(corpus, marks, "<IMG_CONTEXT>\\n", "<video>\\n")
    size = {"height": 64, "width": 64}
    images, videos = t.GotOcr2ImageProcessor(size=size), t.InternVLVideoProcessor(size=size)
    # The published checkpoints stretch their positions too, but only past the context.
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0}
    return t.InternVLProcessor(images, tokenizer, videos, image_seq_length=16, chat_template=template), {
        "image_token_id": tokenizer.context_image_token_id,
        "text_config": {"model_type": "qwen2", "rope_parameters": rope},
        "vision_config": _vit(64, 8),
    }


def _gemma3(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer, template = _chatml(corpus, marks, "<start_of_image>")
    images = t.Gemma3ImageProcessor(size={"height": 64, "width": 64})
    config = {f"{name}_index": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()}
    return t.Gemma3Processor(images, tokenizer, template, image_seq_length=16), config | {
        "mm_tokens_per_image": 16,
        "text_config": _GEMMA_TEXT | {"query_pre_attn_scalar": 64},
        "vision_config": _vit(64, 8),
    }


def _gemma4(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    marks = {"boi": "<|image>", "eoi": "<image|>", "image": "<|image|>", "video": "<|video|>"}
    marks |= {"boa": "<|audio>", "audio": "<|audio|>", "eoa": "<audio|>"}
    tokenizer, template = _chatml(corpus, {f"{k}_token": v for k, v in marks.items()}, "<|image|>", "<|video|>")
    images, videos = (
        kind(max_soft_tokens=70, patch_size=4) for kind in (t.Gemma4ImageProcessor, t.Gemma4VideoProcessor)
    )
    processor = t.Gemma4Processor(t.Gemma4AudioFeatureExtractor(), images, tokenizer, videos, template)
    return processor, _ids(tokenizer, {kind: marks[kind] for kind in ("image", "video", "audio")}) | {
        "vision_config": {"patch_size": 4}
    }


def _onevision(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    tokenizer, _ = _chatml(corpus, {"image_token": "<image>", "video_token": "<video>"}, "")
    size, grids = {"height": 64, "width": 64}, [[64, 128], [128, 64], [128, 128]]
    images = t.LlavaOnevisionImageProcessor(size=size, image_grid_pinpoints=grids)
    videos = t.LlavaOnevisionVideoProcessor(size=size)
    return t.LlavaOnevisionProcessor(images, tokenizer, videos, 16, "full", _ONEVISION), {
        "image_token_index": tokenizer.image_token_id,
        "video_token_index": tokenizer.video_token_id,
        "image_grid_pinpoints": grids,
        "text_config": {"model_type": "qwen2"},
        "vision_config": _vit(64, 16) | {"model_type": "siglip_vision_model"},
    }


def _smol(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    specials = ["<|im_start|>", "<|im_end|>", "<global-img>", "<fake_token_around_image>", "<image>"]
    roles = {"bos_token": "<|im_start|>", "eos_token": "<end_of_utterance>", "pad_token": "<|im_end|>"}
    tokenizer = _tokenizer(corpus, [*specials, "<end_of_utterance>"], **roles)
    sizes: dict[str, Any] = {"size": {"longest_edge": 256}, "max_image_size": {"longest_edge": 64}}
    images, videos = t.SmolVLMImageProcessor(**sizes), t.SmolVLMVideoProcessor(**sizes)
    return t.SmolVLMProcessor(images, tokenizer, videos, image_seq_len=16, chat_template=_SMOL), {
        "image_token_id": tokenizer.convert_tokens_to_ids("<image>"),
        "scale_factor": 2,
        "text_config": {"model_type": "llama"},
        "vision_config": _vit(64, 8),
    }


def _llava(family: str, corpus: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    import transformers as t

    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    tokenizer = _tokenizer(corpus, [*roles.values(), "<image>", "<video>"], opening=True, **roles)
    config = {
        "image_token_index": tokenizer.convert_tokens_to_ids("<image>"),
        "text_config": {"model_type": "llama"},
        "vision_config": _vit(224, 56) | {"model_type": "clip_vision_model"},
    }
    options = {"patch_size": 56, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    if family == OTHER:
        return t.LlavaProcessor(t.CLIPImageProcessor(), tokenizer, chat_template=_LLAVA, **options), config
    processor = t.VideoLlavaProcessor(t.VideoLlavaImageProcessor(), t.VideoLlavaVideoProcessor(), tokenizer, **options)
    return processor, config | {"video_token_index": tokenizer.convert_tokens_to_ids("<video>")}


def _vit(side: int, patch: int) -> dict[str, Any]:
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return shape | {"image_size": side, "patch_size": patch}
