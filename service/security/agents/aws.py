"""Signing requests with AWS Signature Version 4."""

import asyncio
from collections.abc import Mapping
from functools import cached_property
from time import time
from typing import Any

from yarl import URL

from service.security.agents.cloud import from_sdk
from service.security.settings import AwsSettings

_UNSIGNED = "AWS4-HMAC-SHA256"
_LARGE_BODY = 1 << 20  # hashed off the event loop
_RECHECK_SECONDS = 60  # botocore renews its keys a quarter of an hour early, and does not say when they expire


class AwsSigner:
    def __init__(self, settings: AwsSettings) -> None:
        self._settings = settings
        self.keys = from_sdk("AWS credentials", self._assume_role if settings.role_arn else self._own_keys)

    async def headers(self) -> dict[str, str]:
        """These mark a request to be signed. The session token is among them so that it is scrubbed from errors."""
        token = (await self.keys.get()).token
        return {"authorization": _UNSIGNED} | ({"x-amz-security-token": token} if token else {})

    async def sign(self, method: str, url: URL, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        """A request that was given no credentials, as for a card on another origin, is left as it is."""
        if headers.get("authorization") != _UNSIGNED:
            return headers
        request = await self.keys.get(), method, url, headers, body
        return await asyncio.to_thread(self._signed, *request) if len(body) > _LARGE_BODY else self._signed(*request)

    def _signed(self, keys: Any, method: str, url: URL, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        given = {name.lower(): value for name, value in headers.items()}
        # Only these, since a proxy may change the others.
        covered = {name: value for name, value in given.items() if name == "host" or name.startswith("x-amz")}
        request = AWSRequest(method, str(url.with_query(None)), covered, body, list(url.query.items()))
        SigV4Auth(keys, self._settings.service, self._settings.region).add_auth(request)
        return given | {name.lower(): value for name, value in request.headers.items()}

    @cached_property
    def _session(self) -> Any:
        import botocore.session

        return botocore.session.get_session()

    @cached_property
    def _sts(self) -> Any:
        self._chain()  # a client that is made while there are no credentials never looks again
        return self._session.create_client("sts", self._settings.region)

    def _chain(self) -> Any:
        from botocore.exceptions import NoCredentialsError

        if (credentials := self._session.get_credentials()) is None:
            raise NoCredentialsError
        return credentials

    def _own_keys(self) -> tuple[Any, float]:
        from botocore.credentials import RefreshableCredentials

        credentials = self._chain()
        keys = credentials.get_frozen_credentials()
        expiring = isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed(_RECHECK_SECONDS)
        return keys, 1 if expiring else _RECHECK_SECONDS

    def _assume_role(self) -> tuple[Any, float]:
        from botocore.credentials import Credentials

        role = self._sts.assume_role(RoleArn=self._settings.role_arn, RoleSessionName="a2a-gateway")["Credentials"]
        keys = Credentials(role["AccessKeyId"], role["SecretAccessKey"], role["SessionToken"])
        return keys, role["Expiration"].timestamp() - time()
