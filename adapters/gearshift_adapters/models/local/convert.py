"""The conversion of a SmolLM2 checkpoint from safetensors to an 8-bit GGUF file, one tensor at a time."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from tqdm import tqdm

SOURCES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_ROWS_AT_ONCE = 256


def convert(folder: Path, target: Path) -> None:
    """Write the model whose `SOURCES` are in `folder` to `target`."""
    config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in SOURCES[:3])
    writer = gguf.GGUFWriter(target, "llama")
    _add_architecture(writer, config)
    _add_tokenizer(writer, config, tokenizer, chat["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    with (folder / SOURCES[3]).open("rb") as file:
        tensors = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        tensors.pop("__metadata__", None)
        start = file.tell()
        for name, tensor in tensors.items():
            shape = tensor["shape"]
            kind = gguf.GGMLQuantizationType.Q8_0 if len(shape) == 2 else gguf.GGMLQuantizationType.F32
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
            writer.add_tensor_info(names.get_name(name, (".weight",)), shape, np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, tensor in tqdm(tensors.items(), desc=f"Converting {target.stem}", unit=" tensors", disable=None):
            bits = _read(file, start, tensor)
            if count := heads.get(name.split(".")[-2]):
                # llama.cpp rotates neighbouring pairs in each head, where the checkpoint pairs the head's two halves.
                bits = bits.reshape(count, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)
            writer.write_tensor_data(_quantize(bits) if bits.ndim == 2 else _widen(bits))
    writer.close()
    with target.open("r+b") as written:
        os.fsync(written.fileno())


def _read(file: BinaryIO, start: int, tensor: dict[str, Any]) -> Any:
    if tensor["dtype"] != "BF16":
        raise ValueError(f"expected bfloat16 weights, found {tensor['dtype']}")
    begin, end = tensor["data_offsets"]
    file.seek(start + begin)
    return np.frombuffer(file.read(end - begin), "<u2").reshape(tensor["shape"])


def _widen(bits: Any) -> Any:
    """bfloat16 is the top half of float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _quantize(bits: Any) -> Any:
    blocks = (_widen(bits[row : row + _ROWS_AT_ONCE]) for row in range(0, len(bits), _ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(block, gguf.GGMLQuantizationType.Q8_0) for block in blocks])


def _add_architecture(writer: Any, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: Any, config: dict[str, Any], tokenizer: dict[str, Any], template: str) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
