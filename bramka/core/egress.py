"""Where an agent's HTTP tools may connect."""

from collections.abc import Sequence

from bramka.core.data import Closed


class Egress(Closed):
    """No host unless listed."""

    hosts: Sequence[str] = ()
