"""What hosted endpoints do and local servers do not: strictness, proxies and certificates."""

import base64
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

from laneproof.definitions.task import Sampling
from laneproof.engines.failures import wait_before_retry
from laneproof.engines.proxy import proxy_for
from laneproof.errors import DefinitionError, TransientError

HOST = "api.example.test"  # reached only through the scripted server, and never looked up
NOT_OPENAIS = ["return_token_ids", "cache_salt", "cache_prompt", "continue_final_message"]
RENAMED = "'{}' is not supported with this model. Use 'max_completion_tokens' instead."


@pytest.mark.parametrize("refusal", ["Unknown parameter: '{}'.", "Bad request"])
def test_a_strict_server_is_sent_only_what_it_takes(bench, refusal):
    bench.attach(refuses=NOT_OPENAIS, refusal=refusal).launch()
    bench.generate({"prefill": "It is"}, cold=True)
    asked = len(bench.server.paths)

    done = bench.generate({"prefill": "It is"}, cold=True)

    assert (done.text, done.generated_tokens) == ("ready", 6)
    assert len(bench.server.paths) == asked + 1


def test_only_the_field_that_is_named_is_given_up(bench):
    bench.attach(refuses=["cache_prompt"]).launch()
    *_, again = (bench.generate(cold=True) for _ in range(2))
    assert (again.cached_tokens, len(again.token_ids)) == (0, 6)


def test_the_budget_goes_by_its_newer_name_where_the_older_is_refused(bench):
    bench.attach(refuses=["max_tokens"], refusal=RENAMED).launch()
    done = bench.generate(max_tokens=3)
    assert (done.text, bench.server.requests[-1]["max_completion_tokens"]) == ("rea", 3)
    assert bench.doctor().passed


def test_a_refusal_for_another_cause_is_told_and_costs_no_field(bench):
    too_long = {"status": 400, "body": "the prompt is too long"}
    bench.attach(at=dict.fromkeys([1, 2, 3], too_long)).launch()
    with pytest.raises(DefinitionError, match="too long"):
        bench.generate(cold=True)
    bench.generate(cold=True)
    assert {"cache_salt", "cache_prompt", "return_token_ids"} <= bench.server.requests[-1].keys()


@pytest.mark.parametrize("field", ["seed", "top_k"])
def test_what_decides_a_sampled_answer_is_never_given_up(bench, field):
    bench.attach(refuses=[field]).launch()
    with pytest.raises(DefinitionError, match=field):
        bench.generate(sampling=Sampling(temperature=0.7, top_k=5, seed=1))


def test_a_prefill_that_is_then_not_continued_gets_the_lane_refused(bench):
    bench.attach(refuses=["continue_final_message"], turn_end="[end][assistant]")
    assert [finding.check for finding in bench.doctor().preflight.failures()] == ["prefill"]


def test_the_waits_for_a_rate_limit_outlast_a_minute():
    fault = TransientError("429", code="rate_limited")
    assert sum(wait_before_retry(fault, made, 3) for made in range(3)) > 60


@pytest.mark.parametrize(
    ("url", "env", "proxy"),
    [
        (f"https://{HOST}", {"HTTPS_PROXY": "http://gate:3128"}, "gate"),
        (f"https://{HOST}", {"https_proxy": "gate:3128", "HTTPS_PROXY": "other"}, "gate"),
        (f"https://{HOST}", {"ALL_PROXY": "http://gate"}, "gate"),
        (f"https://{HOST}", {"HTTP_PROXY": "http://gate"}, None),
        (f"https://{HOST}", {"HTTPS_PROXY": "gate", "NO_PROXY": "a.b, .example.test"}, None),
        *[
            (f"http://{host}:8000", {"HTTP_PROXY": "gate"}, None)
            for host in ("localhost", "127.0.0.1", "[::1]", "192.168.1.9", "gpu-box", "box.local")
        ],
    ],
)
def test_a_proxy_is_for_hosts_that_are_not_local(url, env, proxy):
    found = proxy_for(urlsplit(url), env)
    assert (found and found.host) == proxy


def test_a_proxy_of_another_kind_is_named_without_its_password():
    with pytest.raises(DefinitionError, match="ALL_PROXY must be") as caught:
        proxy_for(urlsplit(f"https://{HOST}"), {"ALL_PROXY": "socks5://me:hunter2@gate"})
    assert "hunter2" not in str(caught.value)


def test_plain_http_goes_to_the_proxy_with_the_whole_address(bench):
    bench.attach(lane={"base_url": f"http://{HOST}/v1"})
    assert bench.launch(HTTP_PROXY=bench.server.url).generate().text == "ready"
    assert bench.server.paths[-1] == f"http://{HOST}/v1/chat/completions"


@pytest.fixture
def tunnelled(bench, tmp_path):
    """A lane whose server has a certificate signed by itself, and the file of that."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = ["openssl", "req", "-x509", "-nodes", "-newkey", "ed25519", "-subj", f"/CN={HOST}"]
    make += ["-addext", f"subjectAltName=DNS:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    bench.attach(lane={"base_url": f"https://{HOST}/v1", "api_key_env": "KEY"})
    bench.server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    bench.server.tls.load_cert_chain(certificate, key)
    return certificate


def test_https_goes_through_a_tunnel_that_shows_the_proxy_no_key(bench, tunnelled, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tunnelled))
    proxy = bench.server.url.replace("//", "//me:p%40ss@")

    assert bench.launch(HTTPS_PROXY=proxy, KEY="k").generate().text == "ready"

    target, headers = bench.server.tunnels[-1]
    assert (target, "Authorization" in headers) == (f"{HOST}:443", False)
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert bench.server.keys == {"Bearer k"}


def test_a_bad_certificate_is_named_and_not_tried_again(bench, tunnelled):
    with pytest.raises(DefinitionError, match=r"certificate .* self.signed") as caught:
        bench.launch(HTTPS_PROXY=bench.server.url, KEY="k")
    assert (caught.value.code, len(bench.server.tunnels)) == ("bad_certificate", 1)
