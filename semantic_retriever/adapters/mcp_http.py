"""The MCP tools over Streamable HTTP, where each call's scope comes from its bearer token."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from semantic_retriever.adapters.identity import ScopeSource
from semantic_retriever.adapters.mcp_server import tool_server
from semantic_retriever.adapters.tool import SearchTool
from semantic_retriever.documents import Json, entries_at, values_at
from semantic_retriever.errors import ScopeError, brief, needs_extra
from semantic_retriever.index import SemanticIndex
from semantic_retriever.scope import Scope

try:
    import jwt
    import uvicorn
    from cryptography.hazmat.primitives.serialization import load_pem_public_key
    from mcp.server.auth.provider import AccessToken, TokenVerifier
    from mcp.server.auth.settings import AuthSettings
    from mcp.server.transport_security import TransportSecuritySettings
    from starlette.applications import Starlette
except ImportError as error:
    raise ImportError(needs_extra("The MCP server", "mcp")) from error

_log = logging.getLogger(__name__)

_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
_KEY_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_KEY_ALGORITHMS.append("EdDSA")
#: A shorter secret can be guessed offline from any one token (RFC 7518, section 3.2).
_SECRET_BYTES = 32
_VERIFIER_OPTIONS = ("audience", "issuer", "secret", "public_key", "jwks_url")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class JwtVerifier:
    """Accepts a signed JWT with this audience and issuer that has not expired.

    Give one of `secret`, `public_key` and `jwks_url`.

    Args:
        secret: The shared secret, of 32 bytes or more.
        public_key: The issuer's RSA, elliptic-curve or Edwards key, as PEM.
        jwks_url: The HTTPS address of the issuer's keys.
        required: More claims that a token must have. A dotted name reaches into objects.
    """

    def __init__(
        self,
        *,
        audience: str,
        issuer: str,
        secret: str | bytes | None = None,
        public_key: str | bytes | None = None,
        jwks_url: str | None = None,
        required: Iterable[str] = (),
    ) -> None:
        for name, value in (("audience", audience), ("issuer", issuer)):
            if not isinstance(value, str) or not value:
                raise ScopeError(f"Give the {name} that a token must have, not {brief(value)}.")
        if [secret, public_key, jwks_url].count(None) != 2:
            raise ScopeError("Give exactly one of a secret, a public key and a JWKS address.")
        self.audience, self.issuer = audience, issuer
        self._required = [required] if isinstance(required, str) else list(required)
        self._algorithms = _KEY_ALGORITHMS if secret is None else _SECRET_ALGORITHMS
        self._key = _key(secret, public_key, jwks_url)

    async def verify_token(self, token: str) -> AccessToken | None:
        """The token with its claims, or None. The reason for a refusal is logged."""
        key = self._key
        try:
            if isinstance(key, jwt.PyJWKClient):
                key = await asyncio.to_thread(key.get_signing_key_from_jwt, token)
            claims = jwt.decode(
                token,
                key,
                self._algorithms,
                audience=self.audience,
                issuer=self.issuer,
                # A check of `iat` would refuse fresh tokens when the issuer's clock is ahead.
                options={"require": ["exp"], "verify_iat": False},
            )
            for name in self._required:
                if not entries_at(claims, name):
                    raise jwt.MissingRequiredClaimError(name)
        # The last two come from an algorithm that does not fit the key, and from a broken JWKS.
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            _log.warning("A token was refused: %s", brief(str(error)))
            return None
        return AccessToken(
            token=token,
            client_id=str(claims.get("client_id") or claims.get("azp") or ""),
            scopes=str(claims.get("scope", "")).split(),
            subject=claims.get("sub"),
            claims=claims,
        )


def create_app(
    scope_of: Callable[[Json], Scope | Awaitable[Scope]],
    verifier: TokenVerifier,
    *,
    description: str | None = None,
    mapping: Mapping[str, Any] | None = None,
    allowed_origins: Sequence[str] = (),
    **options: Any,
) -> Starlette:
    """An ASGI app that serves the tools at `/mcp`, to every caller with a valid token.

    Args:
        scope_of: Makes a call's scope from its token's claims. It may be async. If it raises,
            the call is refused.
        verifier: A `JwtVerifier`, or another of the SDK's `TokenVerifier`s that sets `claims`.
        mapping: Gives the `filterable` fields their types.
        allowed_origins: The web pages that may call it. A request from any other is refused.
        options: Those of `create_server`.
    """
    # The SDK takes a missing verifier to mean that anyone may call.
    if not callable(scope_of) or not hasattr(verifier, "verify_token"):
        raise ScopeError("create_app() takes a function from claims to a scope, and a verifier.")

    def scope_of_call(context: Any) -> Scope | Awaitable[Scope]:
        return scope_of(context.request.user.access_token.claims or {})

    source = ScopeSource(scope_of_call, read_only=True)
    server = tool_server(SearchTool(mapping, **options), source, description)
    # With no sessions, one caller has nothing that another could use, and any replica can answer.
    # The Host header is not checked, as a page that rebinds a name to this server has no token.
    return server.streamable_http_app(
        stateless_http=True,
        json_response=True,
        transport_security=TransportSecuritySettings(
            validate_host=False, allowed_origins=list(allowed_origins)
        ),
        auth=_discovery(verifier),
        token_verifier=verifier,
    )


def serve_http(
    index: SemanticIndex,
    *,
    tenant_claim: str = "tenant",
    roles_claim: str = "roles",
    shared: Sequence[str] = (),
    host: str = "127.0.0.1",
    port: int = 8000,
    **options: Any,
) -> None:
    """What `mcp --http` runs: serve every tenant of an index until the process is told to stop."""
    checks = {name: options.pop(name, None) for name in _VERIFIER_OPTIONS}
    verifier = JwtVerifier(**checks, required=[tenant_claim])

    def scope_of(claims: Json) -> Scope:
        (tenant,) = values_at(claims, tenant_claim)
        roles = [role for role in values_at(claims, roles_claim) if role is not None]
        return index.scope(tenant, roles, shared=shared)

    app = create_app(scope_of, verifier, mapping=index.mapping, **options)
    uvicorn.run(app, host=host, port=port)


def _key(secret: Any, public_key: Any, jwks_url: Any) -> Any:
    if jwks_url is not None:
        address = urlsplit(jwks_url)
        local = address.scheme == "http" and address.hostname in _LOOPBACK
        if address.scheme != "https" and not local:
            raise ScopeError(f"The JWKS address must begin with https://, not {brief(jwks_url)}.")
        return jwt.PyJWKClient(jwks_url, timeout=10)
    given = public_key if secret is None else secret
    key = given.encode() if isinstance(given, str) else given
    if secret is None:
        try:
            return load_pem_public_key(key)
        except (TypeError, ValueError):
            raise ScopeError("The public key must be the text of a PEM file.") from None
    if not isinstance(key, bytes) or len(key) < _SECRET_BYTES or b"-----BEGIN" in key:
        raise ScopeError(f"The secret must have {_SECRET_BYTES} bytes or more, and be no PEM key.")
    return key


def _discovery(verifier: TokenVerifier) -> AuthSettings:
    """Where audience and issuer are URLs, the server tells OAuth clients where to sign in."""
    if isinstance(verifier, JwtVerifier):
        urls: Json = {"issuer_url": verifier.issuer, "resource_server_url": verifier.audience}
        with suppress(ValueError):
            return AuthSettings(**urls, validate_token_resource=False)
    return AuthSettings.model_construct(resource_server_url=None)
