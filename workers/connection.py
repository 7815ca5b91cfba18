"""Connecting to Temporal with the SDK's own settings: `TEMPORAL_*` variables and profiles."""

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from bramka.core.errors import SetupError


async def connect() -> Client:
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise SetupError(f"Cannot read the Temporal settings: {error}") from None
    address = config["target_host"] = config.get("target_host") or "localhost:7233"
    try:
        return await Client.connect(**config)
    except (RuntimeError, ValueError) as error:
        cause = "connection refused" if "refused" in str(error) else str(error).partition("\n")[0][:200]
        raise SetupError(
            f"Cannot reach Temporal at {address} ({cause}). Start one with `bramka dev`, or set TEMPORAL_ADDRESS."
        ) from None
