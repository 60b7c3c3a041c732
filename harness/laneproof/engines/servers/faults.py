"""What a server's complaints mean, and whether asking again could help."""

import json
import re
import time
from email.utils import parsedate_to_datetime

from laneproof.errors import DefinitionError, EngineError, LaneproofError, TransientError
from laneproof.printable import quote

_NAN = re.compile(r"\bnan\b|Out of range float values", re.IGNORECASE)
# The last three are also what a server, or the proxy before it, says while the model loads.
_CODES = {429: "rate_limited", **dict.fromkeys([502, 503, 504], "server_unavailable")}


def from_status(url: str, status: int, body: bytes, retry_after: str | None) -> LaneproofError:
    said = _message(body)
    message = f"{url} answered {status}: {quote(said, 300)}"
    if _NAN.search(said):  # vLLM cannot write NaN as JSON, and has called that a 400 and a 500
        return EngineError(message, code="nan_logprobs")
    if status in (408, 429) or status >= 500:
        wait_s = _seconds(retry_after)
        message += f", and asked for a wait of {wait_s:.0f} s" if wait_s else ""
        return TransientError(
            message, code=_CODES.get(status, "server_error"), retry_after_s=wait_s
        )
    if status in (401, 403):
        return DefinitionError(f"{message}; check the API key (api_key_env)", code="unauthorized")
    if status < 400:
        return DefinitionError(f"{message}; redirects are not followed, so correct base_url")
    return DefinitionError(message, code="request_refused")


def in_stream(data: bytes) -> EngineError:
    said = _message(data)
    message = f"an error came inside a 200 stream: {quote(said, 300)}"
    if _NAN.search(said):
        return EngineError(message, code="nan_logprobs")
    if re.search(rb'"code": ?400\b', data):
        return EngineError(message, code="request_refused")
    return TransientError(message, code="stream_error")


def is_error(data: bytes) -> bool:
    if b'"error"' not in data:
        return False
    event = _object(data)
    return bool(event.get("error")) or event.get("object") == "error"


def malformed(reason: str, data: bytes) -> TransientError:
    sample = quote(data[:200].decode(errors="replace"), 120)
    return TransientError(f"the server sent {reason}: {sample}", code="malformed_event")


def cut_short() -> TransientError:
    return TransientError("the stream ended before the answer did", code="stream_cut")


def _object(data: bytes) -> dict[str, object]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _message(body: bytes) -> str:
    reply = _object(body)
    error = reply.get("error") or reply
    said = error.get("message") or error.get("detail") if isinstance(error, dict) else error
    return str(said) if said else body.decode(errors="replace").strip()


def _seconds(retry_after: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    if retry_after is None:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None
