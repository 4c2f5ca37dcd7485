"""An identity provider on loopback. It signs with PyJWT, so that the gateway's JOSE library is not its own oracle."""

import json
import threading
import time
import uuid
from base64 import b64encode
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "a2a-gateway"
CLIENT = {"client_id": "gateway", "client_secret": "planted-client-secret"}
_BASIC = "Basic " + b64encode(b"gateway:planted-client-secret").decode()


class LocalIssuer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"url": self.url, "audience": AUDIENCE, "agents": "*"}
        self.down = False
        self.hits: Counter[str] = Counter()
        self.keys: dict[str, tuple[str, Any]] = {}
        self.active: dict[str, dict] = {}  # opaque tokens
        self.issued: list[str] = []  # by the token endpoint
        self.token_life = 3600.0
        self.last_form: dict[str, str] = {}
        self.kid = self.add_key()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def add_key(self, algorithm: str = "ES256", key: Any = None) -> str:
        kid = uuid.uuid4().hex
        self.keys[kid] = algorithm, key or ec.generate_private_key(ec.SECP256R1())
        return kid

    def claims(self, **changes: Any) -> dict:
        """Good claims, with these changes; None removes one."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "alice", "exp": time.time() + 600, "jti": uuid.uuid4().hex}
        return {name: value for name, value in (claims | changes).items() if value is not None}

    def token(self, kid: str = "", **changes: Any) -> str:
        algorithm, key = self.keys[kid or self.kid]
        payload = json.dumps(self.claims(**changes)).encode()
        return jwt.api_jws.encode(payload, key, algorithm, headers={"kid": kid or self.kid, "vendor": "extra"})

    def opaque(self, **changes: Any) -> str:
        token = f"opaque-{uuid.uuid4().hex}"
        self.active[token] = self.claims(**changes)
        return token

    def answer(self, path: str, form: dict[str, str], headers: Any) -> dict | None:
        authorization = headers["authorization"]
        self.hits[path] += 1
        self.last_form = form
        known = authorization == _BASIC or CLIENT.items() <= form.items()
        match path:
            case _ if self.down:
                return None
            case "/.well-known/openid-configuration":
                return {"issuer": self.url, "jwks_uri": f"{self.url}/keys", "introspection_endpoint": f"{self.url}/ask"}
            case "/keys":
                keys = [
                    jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": kid}
                    for kid, (algorithm, key) in self.keys.items()
                ]
                return {"keys": [{"kty": "FUTURE", "kid": "unreadable"}, *keys]}
            case "/ask" if known:
                return {"active": form["token"] in self.active, **self.active.get(form["token"], {})}
            case "/token" if known:
                self.issued.append(f"planted-access-{uuid.uuid4().hex}")
                return {"access_token": self.issued[-1], "token_type": "Bearer", "expires_in": self.token_life}
        return None


class _Request(BaseHTTPRequestHandler):
    server: LocalIssuer

    def do_GET(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"] or 0)).decode()))
        answer = self.server.answer(self.path, form, self.headers)
        self.send_response(503 if answer is None else 400 if "error" in answer else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer or form).encode())  # a failure repeats the request, as some providers do

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass
