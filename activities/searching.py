"""Whether the namespace has Bramka's search attributes. Setting one that it lacks would stall the run."""

from cachetools import TTLCache
from temporalio.client import Client
from temporalio.service import RPCError

from bramka.core.wire import SEARCH_ATTRIBUTES

_known: TTLCache[tuple[str, str], bool] = TTLCache(16, ttl=30)


async def searchable(client: Client) -> bool:
    where = (client.service_client.config.target_host, client.namespace)
    if (known := _known.get(where)) is None:
        # Temporal Cloud does not let workers list attributes, but any server refuses a query on one that it lacks.
        try:
            await client.count_workflows(" AND ".join(f"{name} = '-'" for name in SEARCH_ATTRIBUTES))
            known = True
        except RPCError:
            known = False
        _known[where] = known
    return known
