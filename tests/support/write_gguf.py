"""Write an f16 GGUF of a SmolLM2 model: `python write_gguf.py HUB_MODEL OUT.gguf`.

llama.cpp's packages come without its converter. This needs gguf, torch and transformers.
"""

import json
import sys
from pathlib import Path

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ARCHITECTURE = gguf.MODEL_ARCH.LLAMA


def add_shape(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def add_tokenizer(writer, tokenizer):
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    ids = range(len(tokenizer))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens([*ids]))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in special else gguf.TokenType.NORMAL for index in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_pad_token_id(tokenizer.pad_token_id)
    writer.add_unk_token_id(tokenizer.unk_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def add_weights(writer, model):
    names = gguf.get_tensor_name_map(ARCHITECTURE, model.config.num_hidden_layers)
    # This leaves out a tied output layer, which llama.cpp then takes from the embeddings.
    for name, weight in model.requires_grad_(False).named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = with_rotary_pairs_adjacent(weight, model.config.head_dim)
        stored = weight.to(torch.float16 if weight.ndim > 1 else torch.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())


def with_rotary_pairs_adjacent(weight, head_size):
    """transformers rotates row i of a head with row i + half; llama.cpp, 2i with 2i + 1."""
    halves = weight.unflatten(0, (-1, 2, head_size // 2))
    return halves.transpose(1, 2).flatten(0, 2)


def write_gguf(hub_model, out):
    model = AutoModelForCausalLM.from_pretrained(hub_model, dtype=torch.float32)
    out.parent.mkdir(parents=True, exist_ok=True)
    unfinished = out.with_suffix(".partial")
    writer = gguf.GGUFWriter(unfinished, gguf.MODEL_ARCH_NAMES[ARCHITECTURE])
    writer.add_name(hub_model)
    add_shape(writer, model.config)
    add_tokenizer(writer, AutoTokenizer.from_pretrained(hub_model))
    add_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(out)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_gguf(sys.argv[1], Path(sys.argv[2]))
