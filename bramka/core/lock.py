"""What `bramka.lock` holds, and how two of them differ."""

import hashlib

from bramka.core.data import JsonObject, canonical


def pin_hash(definition: JsonObject) -> str:
    return hashlib.sha256(canonical(definition).encode()).hexdigest()
