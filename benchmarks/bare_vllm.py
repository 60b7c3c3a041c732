"""A bare `llm.generate` loop, under vLLM's own Python. harness_overhead.py drives it.

The first line of standard input says what to generate. Each later one asks for so many requests,
and their tokens and seconds go to the descriptor named in the argument.
"""

import json
import os
import sys
import time

if __name__ == "__main__":
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    job = json.loads(sys.stdin.readline())
    llm = LLM(job["model"], enforce_eager=True, **job["options"])
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as replies:
        for line in sys.stdin:
            tokens, clock = 0, time.perf_counter()
            for _ in range(int(line)):
                params = SamplingParams(
                    temperature=0,
                    max_tokens=job["max_tokens"],
                    stop=job["stop"],
                    structured_outputs=StructuredOutputsParams(regex=job["regex"]),
                )
                prompt = {"prompt_token_ids": job["prompt_token_ids"]}
                tokens += len(llm.generate(prompt, params, use_tqdm=False)[0].outputs[0].token_ids)
            print(tokens, time.perf_counter() - clock, file=replies)
