"""The environment that a lane's engine starts in."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from laneproof.definitions.lane import Lane
from laneproof.engines.env_file import assigned_in, sourced
from laneproof.errors import DefinitionError
from laneproof.masking.harmless import ENGINE_VARIABLE, is_credential
from laneproof.masking.masker import Masker

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def lane_environment(lane: Lane) -> dict[str, str]:
    env = dict(os.environ)
    for step in lane.environment:
        for file in step.env_files:
            env = sourced(Path(file.path), env)
        env = {name: value for name, value in env.items() if name not in step.unset} | step.env
    if lane.cache_root and lane.traits.cache_variable:
        env[lane.traits.cache_variable] = lane.cache_root
    return env


def api_key(lane: Lane, env: Mapping[str, str]) -> str | None:
    name = lane.api_key_env or (lane.traits.api_key_env if _is_the_keys_own_service(lane) else None)
    if not (name and lane.traits.is_server):
        return None
    key = env.get(name, "").strip()
    if lane.api_key_env and not key:
        # Not quoted back: the likeliest mistake is to have written the key itself there.
        raise DefinitionError(f"lane {lane.name}: the variable that api_key_env names is not set")
    if not (key.isascii() and key.isprintable()):
        raise DefinitionError(f"lane {lane.name}: {name} holds a character that no key can")
    return key or None


def _is_the_keys_own_service(lane: Lane) -> bool:
    """A key that happens to be in the shell must not go to whichever server is being tried."""
    url = urlsplit(lane.base_url or "http://localhost")
    if host := lane.traits.api_key_host:
        return (url.scheme, url.hostname) == ("https", host)
    return url.hostname in _THIS_MACHINE or not lane.attaches


def about_the_key(lane: Lane, env: Mapping[str, str]) -> str:
    """What to tell someone whom the server has turned away."""
    usual = lane.traits.api_key_env
    if api_key(lane, env):
        return f"check the key in {lane.api_key_env or usual}, or name another with api_key_env"
    way_out = "name the variable that holds it with api_key_env in the lane, or --api-key-env"
    if usual and env.get(usual):
        home = lane.traits.api_key_host or "a server on this machine"
        return f"no key was sent: {usual} goes only to {home}. To send a key here, {way_out}"
    return f"no key was sent; {way_out}"


def masker_for(lane: Lane, env: Mapping[str, str]) -> Masker:
    return masker_for_all((lane, env))


def masker_for_all(*lanes: tuple[Lane, Mapping[str, str]]) -> Masker:
    """For lanes, each with its environment. An engine may print any variable of the shell."""
    public = {name for lane, _ in lanes for name in lane.public}
    named = (pair for _, env in lanes for pair in env.items() if pair[0] not in public)
    keys = [value for name, value in named if is_credential(name)]
    keys += filter(None, (api_key(lane, env) for lane, env in lanes))
    # In `_` a shell puts the path of this very program.
    settings = ([lane.model_dump(), {"env": {**env, "_": ""}}] for lane, env in lanes)
    return Masker(*settings, public=public, credentials=keys)


def relevant(lane: Lane, env: Mapping[str, str]) -> dict[str, str]:
    """What engines read and what the lane sets, even to the value that the shell already had."""
    if lane.attaches:
        return {}  # the server has an environment of its own, which cannot be seen from here
    named = {name for name, value in env.items() if os.environ.get(name) != value}
    own = tuple(lane.traits.variable_prefixes)
    named |= {name for name in env if name.startswith(own) or name == lane.traits.cache_variable}
    for step in lane.environment:
        named |= step.env.keys()
        for file in step.env_files:
            named |= assigned_in(Path(file.path))
    return {name: env[name] for name in sorted(env) if name in named or ENGINE_VARIABLE.match(name)}
