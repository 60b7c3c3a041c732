"""The hashes by which stored evidence refers to a prompt, a task or a policy.

A key must outlive changes to the classes that it hashes. So a field that a later version adds
counts only where it differs from its default, and that default must then never change.
"""

from typing import Any

from pydantic import BaseModel

from laneproof.hashing import sha256_json

# The fields that format version 1 hashed even at their defaults. Nothing is ever added here.
VERSION_1 = {
    name: frozenset(fields.split())
    for name, fields in {
        "Prompt": "system prefill format keep_thinking",
        "Sampling": "temperature top_p top_k min_p repetition_penalty seed",
        "Task": """description tags format system_prompt prompt_format keep_thinking pad_to_tokens
            pad_within_context max_tokens stop sampling checks check_deadline_s pins waivers
            prefill grammar validators cases fixed_shape""",
        "CheckSettings": """off allow_scripts max_blank_lines max_spaces max_marks
            max_character_repeats max_digits max_rule_length max_word_repeats max_phrase_repeats
            max_item_repeats max_value_repeats max_counted_repeats max_doubled_words
            min_distinct_words""",
        "Pin": "model case tokens text parsed",
        "Waiver": "path",
        "ValidatorUse": "arguments",
        "Lane": """model mode python patch cache_root stop_token_ids options environment deadlines
            base_url command program api_key_env regex_field regex_syntax extra_body""",
        "EnvironmentStep": "env_files unset env",
        "Deadlines": "startup_s grammar_s attempt_s stall_s",
        "Plan": """warmup_runs repeat repeats_of retry_until_pass retry_policy transport_retries
            concurrency cold duration_s logprobs""",
        "Policy": """description tasks repeat pass_rate launches stable_hashes concurrency contexts
            probes reference fidelity speed drift narrow""",
        "Probes": "tasks requests max_tokens long long_max_tokens",
        "Reference": "known_answers own_cache",
        "Strictness": "exact precision limits min_free_tokens",
        "Speed": "floor speedup launches requests",
        "Narrow": "requests",
    }.items()
}


def key_of(model: BaseModel) -> str:
    return sha256_json(keyed(model))


def keyed(model: BaseModel) -> dict[str, Any]:
    """What of `model` goes into a key."""
    return model.model_dump(exclude=_left_out(model))


def _left_out(value: object) -> dict[Any, Any]:
    """In the form of pydantic's `exclude`."""
    if isinstance(value, list):
        return {place: inner for place, item in enumerate(value) if (inner := _left_out(item))}
    if not isinstance(value, BaseModel):
        return {}
    always, left_out = VERSION_1.get(type(value).__name__, frozenset()), dict[Any, Any]()
    for name, field in type(value).model_fields.items():
        own = getattr(value, name)
        if name not in always and own == field.get_default(call_default_factory=True):
            left_out[name] = True
        elif inner := _left_out(own):
            left_out[name] = inner
    return left_out
