"""A real MCP client, against the HTTP server on loopback."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from threading import Thread

import httpx2
import jwt
import pytest
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from semantic_retriever import ScopeError
from semantic_retriever.adapters import mcp_http
from semantic_retriever_mcp import JwtVerifier, create_app

SECRET = "a secret that only these tests use"
ISSUER, AUDIENCE = "https://login.example.com", "https://search.example.com/mcp"
verifier = partial(JwtVerifier, audience=AUDIENCE, issuer=ISSUER)
TENANTS = [f"tenant{n}" for n in range(20)]
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
CALL["params"] = {"name": "search", "arguments": {"query": "refund"}}


def token(key=SECRET, algorithm="HS256", headers=None, **changes):
    claims = {"aud": AUDIENCE, "iss": ISSUER, "exp": time.time() + 600, "tenant": "tenant0"}
    given = {name: value for name, value in (claims | changes).items() if value is not None}
    return jwt.encode(given, key, algorithm, headers)


@contextmanager
def running(app):
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600))
        (thread := Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve(index):
    """Starts a server for twenty tenants, and gives its address."""
    index.upsert(
        {"_id": name, "tenant_id": tenant, "text": f"refund {name} {tenant}", **access}
        for tenant in TENANTS
        for name, access in [("open", {}), ("staff", {"allowed_roles": ["agent"]})]
    )

    def scope_of(claims):
        return index.scope(claims["tenant"], claims.get("roles", []))

    with ExitStack() as stack:

        def serve(app=None, scope_of=scope_of, checks=None):
            app = app or create_app(scope_of, checks or verifier(secret=SECRET))
            return stack.enter_context(running(app)) + "/mcp"

        yield serve


@asynccontextmanager
async def client(url, bearer, mode="auto"):
    headers = {"Authorization": f"Bearer {bearer}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as connected,
    ):
        yield connected


def post(url, bearer, message=CALL, **headers):
    headers |= {"Accept": "application/json, text/event-stream"}
    headers |= {"Authorization": f"Bearer {bearer}"} if bearer else {}
    return httpx2.post(url, json=message, headers=headers, trust_env=False)


def texts(answer):
    return {json.loads(line)["text"] for line in answer.splitlines()}


def answer(response):
    return response.json()["result"]["content"][0]["text"]


async def test_200_concurrent_calls_of_20_tenants_stay_in_their_scopes(serve):
    url, connected = serve(), asyncio.Barrier(len(TENANTS))

    async def caller(number, tenant):
        roles, mode = ["agent"][: number % 2], "auto" if number < 10 else "legacy"
        async with client(url, token(tenant=tenant, roles=roles), mode) as mine:
            await connected.wait()
            queries = [{"query": f"refund {other}"} for other in TENANTS[:10]]
            results = await asyncio.gather(*(mine.call_tool("search", q) for q in queries))
            other = await mine.call_tool("fetch", {"id": "open", "tenant": TENANTS[number - 1]})
        expected = {f"refund {name} {tenant}" for name in ["open", "staff"][: 1 + number % 2]}
        assert [texts(result.content[0].text) for result in results] == [expected] * 10
        assert other.is_error and "No document has" in other.content[0].text

    await asyncio.gather(*map(caller, range(20), TENANTS))


def test_only_a_valid_token_gets_in(serve):
    url = serve()
    assert texts(answer(post(url, token()))) == {"refund open tenant0"}
    assert post(url, token(aud=["another", AUDIENCE], iat=time.time() + 5)).status_code == 200
    for refused in (
        None,
        "nonsense",
        token(exp=time.time() - 1),
        token(nbf=time.time() + 600),
        token(None, "none"),
        token(SECRET.upper()),
        token(aud="another"),
        token(iss="https://login.example"),
        *(token(**{claim: None}) for claim in ("exp", "aud", "iss")),
    ):
        assert post(url, refused).status_code == 401
    assert post(url, token(), Origin="https://pages.example.com").status_code == 403
    assert post(url, token(), Host="search.example.com").status_code == 200


def test_a_token_that_names_no_tenant_is_refused(serve):
    url = serve()
    for tenant in (None, "", ["tenant0", "tenant1"]):
        result = post(url, token(tenant=tenant)).json()["result"]
        assert result["isError"] and "no identity" in result["content"][0]["text"]


def test_a_session_of_one_caller_is_no_use_to_another(serve):
    url, hello = serve(), {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    opened = post(url, token(roles=["agent"]), CALL | {"method": "initialize", "params": hello})
    assert opened.status_code == 200 and "mcp-session-id" not in opened.headers
    session = {"Mcp-Session-Id": "1"}
    assert texts(answer(post(url, token(tenant="tenant1"), **session))) == {"refund open tenant1"}
    assert post(url, None, **session).status_code == 401


def test_a_client_is_told_where_to_sign_in(serve):
    url, path = serve(), "/.well-known/oauth-protected-resource/mcp"
    assert path in post(url, None).headers["www-authenticate"]
    found = httpx2.get(url.replace("/mcp", path), trust_env=False).json()
    assert (found["resource"], found["authorization_servers"]) == (AUDIENCE, [ISSUER])


def test_another_verifier_and_an_async_scope_function_serve(serve, index):
    class Opaque:
        async def verify_token(self, token):
            if token == "known":
                return AccessToken(token=token, client_id="", scopes=[], claims={"org": "tenant2"})

    async def scope_of(claims):
        return index.scope(claims["org"])

    url = serve(scope_of=scope_of, checks=Opaque())
    assert texts(answer(post(url, "known"))) == {"refund open tenant2"}
    assert post(url, "unknown").status_code == 401


async def test_public_keys_come_as_pem_or_from_a_jwks_address(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    key, stranger = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    keys = {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), True) | {"kid": "1"}]}
    signed = partial(token, headers={"kid": "1"})
    with running(Starlette(routes=[Route("/keys", lambda _: JSONResponse(keys))])) as url:
        for checks in (verifier(public_key=pem.decode()), verifier(jwks_url=f"{url}/keys")):
            assert (await checks.verify_token(signed(key, "RS256"))).claims["tenant"] == "tenant0"
            for refused in (signed(stranger, "ES256"), signed(), signed(None, "none")):
                assert await checks.verify_token(refused) is None
        assert await verifier(jwks_url=f"{url}/gone").verify_token(signed(key, "RS256")) is None
    with pytest.raises(ScopeError, match="no PEM key"):
        verifier(secret=pem)


def test_there_is_no_way_to_serve_without_checks(index):
    for options, cause in [
        ({}, "exactly one"),
        ({"secret": SECRET, "public_key": "key"}, "exactly one"),
        ({"secret": ""}, "32 bytes"),
        ({"secret": SECRET, "audience": None}, "audience"),
        ({"secret": SECRET, "issuer": ""}, "issuer"),
        ({"public_key": "key.pem"}, "PEM"),
        ({"jwks_url": "http://login.example.com/keys"}, "https"),
    ]:
        with pytest.raises(ScopeError, match=cause):
            verifier(**options)
    for arguments in ((index.scope, None), (index.scope("acme"), verifier(secret=SECRET))):
        with pytest.raises(ScopeError, match="verifier"):
            create_app(*arguments)


def test_the_commands_server_reads_the_claims_that_it_is_told(serve, index, monkeypatch):
    started = []
    monkeypatch.setattr(uvicorn, "run", lambda app, **address: started.extend([app, address]))
    claims = {"tenant_claim": "https://example.com/org", "roles_claim": "realm.roles"}
    checks = {"audience": "search", "issuer": "login", "secret": SECRET}
    mcp_http.serve_http(index, **claims, **checks, shared=["tenant9"], filter={"_id": "staff"})
    assert started[1] == {"host": "127.0.0.1", "port": 8000}
    url, signed = serve(started[0]), partial(token, aud="search", iss="login")
    caller = {"https://example.com/org": "tenant3", "realm": {"roles": ["agent"]}}
    assert texts(answer(post(url, signed(**caller)))) == {"refund staff tenant3"}
    assert post(url, signed()).status_code == 401
    no_roles = answer(post(url, signed(**caller | {"realm": {"roles": None}})))
    assert no_roles == answer(post(url, signed(**caller | {"realm": {}})))
