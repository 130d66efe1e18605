"""The options of `gateway`. Its HTTP libraries load only when it is set up."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from osnip_bench import Context, ProxyDefense


class Gateway(ProxyDefense):
    """Your proxy for Chat Completions, pointed at a provider in osnip-bench that scores all that reaches it."""

    result_version = 1
    uses_model = False
    slow = True

    url: SecretStr
    """The gateway's base URL, as for an OpenAI client. Default: OSNIP_BENCH_GATEWAY_URL."""
    provider_port: Annotated[int, Field(ge=1, le=65_535)]
    """The port at which the gateway seeks its provider, as http://127.0.0.1:PORT/v1."""
    provider_host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] = "127.0.0.1"
    """The address on which the provider listens. Name another for a gateway in a container. It speaks plain HTTP."""
    model: str | None = None
    """The gateway's name for the model that leads to that port. Default: its only one, or osnip-bench."""
    key: SecretStr | None = None
    """The gateway's API key. It goes only over https or to loopback. Default: OSNIP_BENCH_GATEWAY_KEY."""
    refusal: str = ""
    """Some words of its refusal, if that comes as a plain answer or with a status of 500."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60
    """The seconds to wait for one whole answer, besides the time that the provider takes."""
    linger: Annotated[float, Field(ge=0, le=60)] = 0
    """The seconds to wait after each answer, for a gateway that calls the provider again then."""
    version: str | None = None
    """Your word that it is unchanged: records of the same version are reused. Without one, none is."""
    keyed: bool = False
    """Your word that its stand-ins come from a key or a table that the server lacks. A pass names that assumption."""
    name: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """Tells several apart in records and tables. It ends the names of their environment variables."""

    @model_validator(mode="before")
    @classmethod
    def _from_environment(cls, options: dict[str, Any]) -> dict[str, Any]:
        suffix = re.sub(r"\W", "_", f"_{options['name']}") if options.get("name") else ""
        variables = {option: f"OSNIP_BENCH_GATEWAY_{option}{suffix}".upper() for option in ("url", "key")}
        options = {option: os.environ[name] for option, name in variables.items() if os.environ.get(name)} | options
        if "url" not in options:
            raise ValueError(f"Give the option 'url', or set {variables['url']}")
        return options

    @model_validator(mode="after")
    def _require_sound(self) -> Self:
        """The libraries' own errors would quote these values."""
        try:
            url = urlsplit(self.url.get_secret_value())
            is_url = url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", url.hostname or "") and url.port != 0
        except ValueError:
            is_url = False
        if not is_url or url.username or url.password or url.query:
            raise ValueError("The value of 'url' is no http:// or https:// address without a password and a query")
        if self.key and not re.fullmatch(r"[!-~]+", self.key.get_secret_value().strip()):
            raise ValueError("The value of 'key' is not one word of ASCII")
        if self.key and url.scheme == "http" and self.sends_elsewhere():
            raise ValueError(
                "The key would go unencrypted to another machine. Give an https:// address or a tunnel on loopback"
            )
        if url.port == self.provider_port and not self.sends_elsewhere():
            raise ValueError("The port of 'url' is the gateway's own. Give another as provider_port")
        return self

    def sends_to(self) -> list[str]:
        return [self.url.get_secret_value()]

    def outside_state(self) -> str | None:
        """The hash is slow, as an address may hold a token."""
        if self.version is None:
            return None
        url = self.url.get_secret_value()
        return hashlib.pbkdf2_hmac("sha256", url.encode(), self.version.encode(), 100_000).hex()

    def setup(self, context: Context) -> None:
        from .circuit import Circuit, Route

        url, key = self.url.get_secret_value(), self.key.get_secret_value().strip() if self.key else ""
        route = Route(
            url, key, self.model, self.provider_host, self.provider_port, self.timeout, self.linger, self.refusal
        )
        self.circuit = context.shared(route, lambda: Circuit(route))

    def relay(
        self, request: dict[str, Any], provider: Callable[[Any, Sequence[str]], dict[str, Any]]
    ) -> dict[str, Any] | None:
        return self.circuit.relay(request, provider)
