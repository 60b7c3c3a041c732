"""Write a MiniMax-M2 with random weights: `python write_tiny_minimax.py HUB_TOKENIZER FOLDER`.

Its chat template opens a thinking block, as the real one's does. This needs torch and transformers.
"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TEMPLATE = (
    "{% for turn in messages %}]~b]{{ turn.role }}\n{{ turn.content }}[e~[\n{% endfor %}"
    "{% if add_generation_prompt %}]~b]ai\n<think>\n{% endif %}"
)


def write_model(hub_tokenizer, folder):
    tokenizer = AutoTokenizer.from_pretrained(hub_tokenizer)
    tokenizer.chat_template = TEMPLATE
    config = AutoConfig.for_model(
        "minimax_m2",
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        num_local_experts=4,
        num_experts_per_tok=2,
        max_position_embeddings=1024,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        # Read by vLLM alone, whose CPU router refuses the real model's sigmoid.
        scoring_func="softmax",
        rotary_dim=32,
        use_qk_norm=True,
        use_routing_bias=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_model(*sys.argv[1:])
