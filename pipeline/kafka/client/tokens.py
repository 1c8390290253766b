"""Tokens for SASL OAUTHBEARER, from Amazon MSK's IAM or from a function of the user's."""

import logging
import os
import pkgutil
import re
import time
from collections.abc import Callable
from importlib import import_module

from confluent_kafka import KafkaError, KafkaException

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.client.deadline import Worker, result_within
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

Token = tuple[str, float]  # and when it expires, in seconds since the epoch
Provider = Callable[[], Token]

_PROVIDER_SECONDS = 20
_LONGEST_LIFETIME = 366 * 86_400


def token_provider(name: str, bootstrap_servers: str) -> Provider:
    """`name` is `aws-msk`, or MODULE:FUNCTION."""
    if name == "aws-msk":
        return _aws_msk(bootstrap_servers)
    try:
        provider: Provider = pkgutil.resolve_name(name)
        if not callable(provider):
            raise ValueError("it is not a function")
    except (ImportError, AttributeError, ValueError) as error:
        raise BadInputError(
            f"Cannot use --token-provider {name}: {error}. Give aws-msk, or MODULE:FUNCTION for a module that is "
            "installed or on PYTHONPATH."
        ) from None
    return provider


def _aws_msk(bootstrap_servers: str) -> Provider:
    try:
        signer = import_module("aws_msk_iam_sasl_signer.MSKAuthTokenProvider")
    except ImportError:
        raise BadInputError(
            "--token-provider aws-msk needs the `msk` extra: pip install 'driftline[msk]'."
        ) from None
    in_host = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", bootstrap_servers)
    region = in_host[1] if in_host else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise BadInputError("The brokers' names do not show the MSK cluster's region. Set AWS_REGION.")

    def provide() -> Token:
        token, expires_at_ms = signer.generate_auth_token(region)
        return token, expires_at_ms / 1000

    return provide


class SharedToken:
    """One token for all of a process's clients. It is renewed after half its life, and kept if renewing fails."""

    def __init__(self, provider: Provider, clock: Callable[[], float] = time.time) -> None:
        self._provider, self._clock = provider, clock
        self._token: Token = "", 0.0
        self._renew_at = 0.0
        self._log = ThrottledLog(log)

    def get(self, config: str = "") -> Token:
        """The client's `oauth_cb`. Raises KafkaException if there is no valid token."""
        if self._clock() >= self._renew_at:
            try:
                self._renew()
            except Exception as error:  # whatever the user's code raises
                cause = error.args[0].str() if isinstance(error, KafkaException) else repr(error)
                problem = f"The token provider failed: {cause}"
                if self._clock() >= self._token[1]:
                    raise KafkaException(KafkaError(KafkaError._AUTHENTICATION, problem)) from error
                self._log.warning("%s. The present token is still valid.", problem)
        return self._token

    def _renew(self) -> None:
        token = result_within(Worker("token").finish(self._provider), "get a token", _PROVIDER_SECONDS)
        now = self._clock()
        match token:
            case (str(text), int(expiry) | float(expiry)) if text and 0 < expiry - now < _LONGEST_LIFETIME:
                self._token, self._renew_at = (text, float(expiry)), (now + expiry) / 2
            case _:  # not shown, because it may hold the token
                raise ValueError("it must return the token, and its expiry in seconds since the epoch")
