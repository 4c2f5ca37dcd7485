"""Mocks of the clouds' credential services. They check signatures and tokens without the SDKs that make them."""

import hashlib
import hmac
import re
import secrets
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote

import jwt
from aiohttp import web

ROLE = "arn:aws:iam::111122223333:role/caller"
_SECRET = secrets.token_bytes(32)
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


class Clouds:
    """Everything that it gives out lasts `life` seconds."""

    def __init__(self) -> None:
        self.life = 3
        self.aws_keys: dict[str, tuple[str, str, float, str]] = {}  # a key's secret, token, expiry and principal
        self.routes = [
            web.get("/aws", self._container),
            web.post("/sts", self._assume_role),
            web.get("/computeMetadata/v1/{path:.*}", self._metadata),
            web.get("/azure", self._managed_identity),
        ]

    @staticmethod
    def environment(address: str) -> dict[str, str]:
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{address}/aws",
            "AWS_ENDPOINT_URL_STS": f"http://{address}/sts",
            "GCE_METADATA_HOST": address,
            "GCE_METADATA_IP": address,
            "IDENTITY_ENDPOINT": f"http://{address}/azure",
            "IDENTITY_HEADER": "from-the-platform",
        }

    def token(self, audience: str) -> str:
        claims = {"aud": audience, "exp": int(time.time()) + self.life, "jti": secrets.token_hex(4)}
        return jwt.encode(claims, _SECRET)

    def bearer(self, request: web.Request, audience: str) -> str:
        """The id of the request's token, which must be for this audience and not have expired."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            return jwt.decode(token, _SECRET, ["HS256"], audience=audience)["jti"]
        except jwt.InvalidTokenError:
            raise web.HTTPUnauthorized from None

    async def signer(self, request: web.Request, service: str) -> str:
        """The principal and key that signed the request, by the steps in AWS's description of Signature Version 4."""
        found = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
        if not found:
            raise web.HTTPForbidden
        key_id, _, names, signature = found.groups()
        secret, token, expires, principal = self.aws_keys[key_id]
        moment, covered = request.headers["x-amz-date"], names.split(";")
        scope = [moment[:8], "eu-north-1", service, "aws4_request"]
        query = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in request.query.items())
        canonical = [
            request.method,
            quote(request.rel_url.raw_path),  # encoded a second time
            "&".join(map("=".join, query)),
            "".join(f"{name}:{request.headers[name]}\n" for name in covered),
            names,
            hashlib.sha256(await request.read()).hexdigest(),
        ]
        text = ["AWS4-HMAC-SHA256", moment, "/".join(scope), hashlib.sha256("\n".join(canonical).encode()).hexdigest()]
        key = f"AWS4{secret}".encode()
        for step in (*scope, "\n".join(text)):
            key = hmac.digest(key, step.encode(), "sha256")
        current = request.headers.get("x-amz-security-token") == token and time.time() < expires
        if not (key.hex() == signature and current and {"host", "x-amz-date"} <= set(covered)):
            raise web.HTTPForbidden
        return f"{principal}/{key_id}"

    def _new_keys(self, principal: str) -> tuple[str, str, str, str]:
        key_id, secret, token = (f"planted{secrets.token_hex(10)}" for _ in range(3))
        expires = int(time.time()) + self.life
        self.aws_keys[key_id] = secret, token, expires, principal
        return key_id, secret, token, datetime.fromtimestamp(expires, UTC).isoformat()

    async def _container(self, _: web.Request) -> web.Response:
        names = "AccessKeyId", "SecretAccessKey", "Token", "Expiration"
        return web.json_response(dict(zip(names, self._new_keys("task"), strict=True)))

    async def _assume_role(self, request: web.Request) -> web.Response:
        await self.signer(request, "sts")
        if dict(parse_qsl(await request.text()))["RoleArn"] != ROLE:
            error = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No</Message></Error></ErrorResponse>"
            return web.Response(status=403, text=error)
        names = "AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration"
        keys = "".join(f"<{name}>{each}</{name}>" for name, each in zip(names, self._new_keys("role"), strict=True))
        result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
        return web.Response(text=f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")

    async def _metadata(self, request: web.Request) -> web.Response:
        last = request.match_info["path"].rpartition("/")[2]
        if last == "identity":
            return web.Response(text=self.token(request.query["audience"]))
        if last == "token":
            return web.json_response({"access_token": self.token(request.query["scopes"]), "expires_in": self.life - 1})
        if last == "":
            return web.json_response({"email": "gateway@acme.iam.gserviceaccount.com", "scopes": []})
        return web.Response(text="googleapis.com" if "universe" in last else "acme")

    async def _managed_identity(self, request: web.Request) -> web.Response:
        if request.headers["x-identity-header"] != "from-the-platform":
            raise web.HTTPUnauthorized
        resource, expires = request.query["resource"], int(time.time()) + self.life - 1
        return web.json_response({"access_token": self.token(resource), "expires_on": expires, "resource": resource})
