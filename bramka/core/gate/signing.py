"""Signed decisions: a JWT bound to one run, approval, call digest and verdict."""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from bramka.core.base.data import JsonObject, canonical
from bramka.core.base.errors import InvalidInput
from bramka.core.base.names import person
from bramka.core.base.stored import Stored
from bramka.core.base.wire import Decision, PendingApproval, Verdict
from bramka.core.gate.people import Tenants

AUDIENCE = "bramka"
ANYONE = "*"
_ANOTHER_APPROVER = "the token or its key is for another approver"


class ApproverKey(Stored):
    """A public key that decisions are checked against."""

    id: str
    pem: str
    approver: str
    """Whose key it is. A service that signs people in, such as the inbox, has `*` and may name anyone."""
    groups: tuple[str, ...] = ()
    """A person's groups, or the groups that a service may vouch for."""
    revoked_at: datetime | None = None
    tenants: Tenants = None
    """It decides only for these."""

    @classmethod
    def from_pem(
        cls, pem: bytes, approver: str, groups: Sequence[str] = (), tenants: Sequence[str] | None = None
    ) -> "ApproverKey":
        try:
            public = serialization.load_pem_public_key(pem)
        except ValueError:
            raise InvalidInput("That is not a public key in PEM format.") from None
        _algorithm(public)
        return cls(
            id=_key_id(public),
            pem=_pem(public).decode(),
            approver=approver,
            groups=tuple(groups),
            tenants=None if tenants is None else tuple(tenants),
        )

    def vouched(self, named: Sequence[object]) -> tuple[str, ...]:
        """The groups that count: a person's own, or those of `named` that a service may vouch for."""
        if self.approver != ANYONE:
            return self.groups
        allowed = set(map(person, self.groups))
        return tuple(g for g in named if isinstance(g, str) and (ANYONE in allowed or person(g) in allowed))


class SigningKey:
    """An approver's or a service's private key, which signs decisions. `bramka keys` registers its public half.

    Args:
        pem: The key in PEM format, not encrypted: Ed25519, P-256, or RSA of 2048 bits or more.

    Attributes:
        id: The key's id, as `bramka keys list` shows it.
        public_pem: Its public half.

    Raises:
        InvalidInput: It is no such key.
    """

    def __init__(self, pem: bytes) -> None:
        try:
            self._private: Any = serialization.load_pem_private_key(pem, password=None)
        except (ValueError, TypeError):
            raise InvalidInput("That is not an unencrypted private key in PEM format.") from None
        self._algorithm = _algorithm(self._private.public_key())
        self.public_pem = _pem(self._private.public_key())
        self.id = _key_id(self._private.public_key())

    @staticmethod
    def new_pem() -> bytes:
        """Make a new Ed25519 private key, in PEM format."""
        return ed25519.Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def sign(
        self,
        approval: PendingApproval,
        verdict: Verdict,
        approver: str,
        groups: Sequence[str] = (),
        *,
        arguments: JsonObject | None = None,
        stored_arguments: str | None = None,
    ) -> str:
        """Make the `token` of one decision. `Client.decide` does this for you.

        The token is a JWT, signed with EdDSA, ES256 or RS256. It does not count if its key has been revoked by the time
        a worker judges it. To make one in another language, give it these fields:

        - The header's `kid` is the first 16 hex digits of the SHA-256 of the public key in DER.
        - `aud` is `bramka`, and `sub` is the decision's `approver`.
        - `workflow_id`, `approval_id` and `digest` are as the `pending` query gives them, and `verdict` is the
          decision's.
        - For `amend`, `arguments` and `stored_arguments` are exactly the decision's. Leave out the one that it lacks.
        - `jti` is any unique text. A token is judged once, so a second try needs another.
        - With a service's key, `groups` lists the approver's groups.
        - `exp` and `nbf` are optional, and are compared with the time at which Temporal recorded the signal.

        Args:
            approval: What is decided.
            verdict: The decision's verdict.
            approver: Who decides.
            groups: The approver's groups, which count only if this is a service's key.
            arguments: For `amend`, the decision's.
            stored_arguments: For `amend`, the decision's, if it has any.
        """
        claims = {
            **_binding(approval, verdict, arguments, stored_arguments),
            "aud": AUDIENCE,
            "sub": approver,
            "groups": list(groups),
        }
        claims["jti"] = uuid.uuid4().hex
        return jwt.encode(claims, self._private, self._algorithm, headers={"kid": self.id})


def verify(
    decision: Decision, approval: PendingApproval, at: datetime, find: Callable[[str], ApproverKey | None]
) -> tuple[str, tuple[str, ...]]:
    """The key that vouches for a decision that Temporal recorded at `at`, and the approver's groups."""
    token = decision.token or ""
    try:
        key = find(str(jwt.get_unverified_header(token).get("kid"))[:64])
        if key is None or key.revoked_at:
            raise InvalidInput("the token's key is " + ("revoked" if key else "not registered"))
        public: Any = serialization.load_pem_public_key(key.pem.encode())
        # Times are checked below, by Temporal's clock: a worker may judge a decision long after it was sent.
        options: Any = {"verify_exp": False, "verify_nbf": False, "verify_iat": False, "require": ["sub"]}
        claims = jwt.decode(token, public, [_algorithm(public)], audience=AUDIENCE, options=options)
        if not float(claims.get("nbf", 0)) <= at.timestamp() < float(claims.get("exp", "inf")):
            raise InvalidInput("the token was not valid when the decision was sent")
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InvalidInput(f"the token does not verify ({type(error).__name__})") from None
    for claim, expected in _binding(approval, decision.verdict, decision.arguments, decision.stored_arguments).items():
        if canonical(claims.get(claim)) != canonical(expected):
            raise InvalidInput(f"the token was signed for another {claim}")
    if person(claims["sub"]) != person(decision.approver):
        raise InvalidInput(_ANOTHER_APPROVER)
    if problem := objection(key, decision.approver, approval.tenant):
        raise InvalidInput(problem)
    named = claims.get("groups")
    return key.id, key.vouched(named if isinstance(named, list) else ())


def objection(key: ApproverKey, approver: str, tenant: str | None) -> str | None:
    """Why a key cannot speak for this person on an approval of this tenant."""
    if key.approver != ANYONE and person(key.approver) != person(approver):
        return _ANOTHER_APPROVER
    if key.tenants is not None and tenant not in key.tenants:
        return "the key is limited to other tenants"
    return None


def token_id(token: str) -> str:
    """Names a token by what was signed. The signature is left out, because one can be rewritten and stay valid."""
    return hashlib.sha256(token.rpartition(".")[0].encode()).hexdigest()


def _binding(
    approval: PendingApproval, verdict: Verdict, arguments: JsonObject | None, stored: str | None
) -> JsonObject:
    bound = {name: getattr(approval, name) for name in ("workflow_id", "approval_id", "digest")}
    bound |= {"arguments": arguments, "stored_arguments": stored} if verdict is Verdict.AMEND else {}
    return {**bound, "verdict": verdict.value}


def _algorithm(public: object) -> str:
    """The key decides the algorithm, never the token."""
    if isinstance(public, ed25519.Ed25519PublicKey):
        return "EdDSA"
    if isinstance(public, ec.EllipticCurvePublicKey) and isinstance(public.curve, ec.SECP256R1):
        return "ES256"
    if isinstance(public, rsa.RSAPublicKey) and public.key_size >= 2048:
        return "RS256"
    raise InvalidInput("Use an Ed25519 key, a P-256 key, or an RSA key of 2048 bits or more.")


def _pem(public: Any) -> bytes:
    pem: bytes = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return pem


def _key_id(public: Any) -> str:
    der = public.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()[:16]
