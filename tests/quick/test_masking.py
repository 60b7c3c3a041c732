import pytest

from laneproof.masking import Masker


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "VLLM_API_KEY", "hf_token", "DB_PASSWORD", "Authorization", "apikey"]
)
def test_a_secret_is_masked_by_its_name_and_then_wherever_it_recurs(name):
    masker = Masker({name: "s3cr3t-value"})
    assert masker.data({name: "s3cr3t-value"}) == {name: "***"}
    assert masker.text("sent s3cr3t-value twice: s3cr3t-value") == "sent *** twice: ***"


@pytest.mark.parametrize(
    "settings",
    [
        {"VLLM_QUANT_PER_TOKEN": "1"},
        {"VLLM_FUSION_PASS": "aggressive", "VLLM_KEY_CACHE_DTYPE": "float16"},
        {"TOKENIZERS_PARALLELISM": "sometimes"},
        {"max_num_batched_tokens": 512, "stop_token_ids": [200020], "tokenizer": "org/model"},
    ],
)
def test_a_setting_that_only_sounds_secret_is_shown(settings):
    assert Masker(settings).data(settings) == settings


@pytest.mark.parametrize(
    "command",
    [
        ["--api-key", "s3cr3t-value"],
        ["--api-key=s3cr3t-value"],
        ["bash", "-c", "serve --fast --api-key s3cr3t-value"],
        ["https://me:s3cr3t@host"],
        ["https://host/v1?version=1&key=s3cr3t-value"],
        ["+ export HF_TOKEN='s3cr3t-value'"],
    ],
)
def test_a_secret_in_a_command_line_is_masked(command):
    assert "s3cr3t" not in str(Masker(command).data(command))
