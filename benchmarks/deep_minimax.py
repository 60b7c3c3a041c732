"""A deep MiniMax-M2 with many experts, trained on a GPU for a few minutes. Nothing is downloaded.

`python benchmarks/deep_minimax.py FOLDER` learns from the Python files that are installed, and
writes FOLDER/model and FOLDER/code.toml, a task whose prompts come from files that it never saw.
"""

import argparse
import itertools
import random
import sysconfig
import time
from pathlib import Path

import tomli_w
import torch
from trained_minimax import new_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

PROMPTS, PROMPT_CHARACTERS, ANSWER_TOKENS = 16, 240, 80
PEAK_RATE, WARM_UP_STEPS = 1.5e-3, 60
DEEP = {"hidden_size": 512, "num_hidden_layers": 24, "num_local_experts": 64}
REHEARSAL = {"hidden_size": 64, "num_hidden_layers": 2, "num_local_experts": 16}


def sources(count, seed):
    paths = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    random.Random(seed).shuffle(paths)
    texts = (path.read_bytes() for path in paths)
    usable = (text.decode() for text in texts if text.isascii() and 3_000 < len(text) < 50_000)
    return list(itertools.islice(usable, count))


def learn(model, tokens, seconds, shape):
    """In bfloat16, with the optimizer on a float32 copy."""
    weights = list(model.parameters())
    exact = [weight.detach().float().clone() for weight in weights]
    optimizer = torch.optim.AdamW(exact, betas=(0.9, 0.95), fused=True)
    windows, deadline = tokens.unfold(0, shape[1], 1), time.monotonic() + seconds
    for step in itertools.count(1):
        if (left := (deadline - time.monotonic()) / seconds) <= 0:
            break
        optimizer.param_groups[0]["lr"] = PEAK_RATE * min(step / WARM_UP_STEPS, 1, 3 * left)
        batch = windows[torch.randint(len(windows), shape[:1], device=tokens.device)]
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        for copy, gradient in zip(exact, torch.autograd.grad(loss, weights), strict=True):
            copy.grad = gradient.float()
        torch.nn.utils.clip_grad_norm_(exact, 1)
        optimizer.step()
        with torch.no_grad():
            for weight, copy in zip(weights, exact, strict=True):
                weight.copy_(copy)
    print(f"{model.num_parameters():,} parameters, {step} steps, loss {loss.item():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=150)
    parser.add_argument("--seed", type=int, default=0)
    given, on_gpu = parser.parse_args(), torch.cuda.is_available()
    torch.manual_seed(given.seed)
    texts = sources(5000 if on_gpu else 40, given.seed)
    unseen, seen = texts[:PROMPTS], texts[PROMPTS:]
    tokenizer, device = new_tokenizer(seen[:1000], 8192), "cuda" if on_gpu else "cpu"
    config = AutoConfig.for_model(
        "minimax_m2",
        **DEEP if on_gpu else REHEARSAL,
        vocab_size=len(tokenizer),
        intermediate_size=128,
        num_attention_heads=8,
        num_key_value_heads=2,
        head_dim=64,
        num_experts_per_tok=8,
        max_position_embeddings=1024,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(device)
    tokens = torch.tensor([*itertools.chain(*tokenizer(seen).input_ids)], device=device)
    learn(model, tokens, given.seconds, (48, 256) if on_gpu else (2, 32))
    for part in (model, tokenizer):
        part.save_pretrained(given.folder / "model")
    cases = [{"code": text[len(text) // 2 :][:PROMPT_CHARACTERS]} for text in unseen]
    task = {"prompt": "{{code}}", "prompt_format": "raw", "max_tokens": ANSWER_TOKENS}
    (given.folder / "code.toml").write_text(tomli_w.dumps(task | {"cases": cases}))


if __name__ == "__main__":
    main()
