"""Asking a tool's rules about one call. A rule that raises, hangs or returns nonsense never allows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from bramka.activities.live import Unanswered
from bramka.activities.runtime import ActiveRun
from bramka.core.base import ids
from bramka.core.base.data import copied
from bramka.core.base.errors import InvalidInput, ToolError
from bramka.core.base.risk import Risk
from bramka.core.definitions.allowance import Allowance, Quota, as_amount
from bramka.core.definitions.call import Rule
from bramka.core.definitions.tools import Arguments, Tool
from bramka.core.gate.admission import CallPolicy
from bramka.core.gate.allowing import AllowanceTerms, QuotaShare
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.facts import Found
from bramka.core.gate.policy import Policy
from bramka.core.privacy.logs import log_error
from bramka.core.privacy.masking import Masker
from bramka.toolkits.invoke import run_rule


class Checked(NamedTuple):
    """A call that the live tool accepts, with what its rules said."""

    tool: Tool
    policy: Policy
    arguments: Arguments
    call_policy: CallPolicy
    once: str | None = None
    once_without_tenant: str | None = None
    facts: Found | None = None


@dataclass(slots=True)
class Rules:
    """One tool's rules, for one call."""

    active: ActiveRun
    masker: Masker
    tool: Tool
    policy: Policy
    call: CallRecord
    arguments: Arguments

    async def check(self) -> Checked:
        """Raises `InvalidInput` to refuse the call."""
        tool, key, tenant = self.tool, self.active.store.key, self.call.tenant
        if tool.check and (objection := await self.ask("check", tool.check)) is not None:
            if not isinstance(objection, str):
                objection = "the tool's check rule must return a reason to refuse, or None."
            raise InvalidInput(objection)
        risk = self.policy.risk(await self.ask("classify", tool.classify) if tool.classify else None)
        once = bare = None
        if tool.once:
            parts = await self._key("once", tool.once)
            once, bare = ids.keyed_in(tenant, key, tool.name, parts), ids.keyed(key, tool.name, parts)
        if risk is Risk.READ:
            return Checked(tool, self.policy, self.arguments, CallPolicy(risk=risk, limit=self.policy.limit), once)
        facts = Found.of(await self.ask("facts", tool.facts)) if tool.facts else None
        chosen = await self.ask("approval", tool.approval) if callable(tool.approval) else None
        call_policy = CallPolicy(
            risk=risk,
            limit=self.policy.limit,
            approvals=self.policy.approvals(chosen),
            allowance=await self._allowance() if risk.gated and not self.call.asked else None,
            sampled=self._is_sampled(),
            facts=facts.masked(self.masker, key) if facts else None,
        )
        return Checked(tool, self.policy, self.arguments, call_policy, once, bare, facts)

    async def ask(self, name: str, rule: Rule[Any] | None, arguments: Mapping[str, Any] | None = None) -> Any:
        """What a rule returns. Raises `InvalidInput` if it does not."""
        if rule is None:
            return None
        # Each rule gets its own copy, so none can change what runs.
        call = self.active.call(self.call, copied(self.arguments.values if arguments is None else arguments))
        try:
            return await run_rule(rule, call)
        except ToolError as error:
            raise InvalidInput(str(error)) from None
        except Exception as error:
            log_error(self.masker, f"The {name} rule of {self.tool.name} raised", error)
            raise Unanswered(f"the tool's {name} rule raised {type(error).__name__}.") from None

    async def _key(self, name: str, rule: Rule[object]) -> list[str]:
        key = await self.ask(name, rule)
        if not _is_key(key):
            raise InvalidInput(f"the tool's {name} rule must return text or a whole number, or a tuple of them.")
        return list(map(str, key if isinstance(key, tuple) else [key]))

    async def _allowance(self) -> AllowanceTerms | str | None:
        """A run that began before the tool had an allowance goes without, and keeps the lower of each limit."""
        allowance, frozen = self.tool.allowance, self.policy.frozen.allowance
        if allowance is None or frozen is None:
            return None
        try:
            return await self._terms(allowance, frozen)
        except InvalidInput as doubt:
            return self.masker.preview(str(doubt), 300) or "its allowance's rule refused it."

    async def _terms(self, allowance: Allowance, frozen: Mapping[str, Decimal]) -> AllowanceTerms:
        if allowance.when and (covered := await self.ask("when", allowance.when)) is not True:
            said = "does not cover it" if covered is False else "returned neither True nor False"
            raise InvalidInput(f"its allowance's when rule {said}.")
        return AllowanceTerms(
            amount=await self._amount("amount", allowance.amount),
            each=await self._amount("each", allowance.each, frozen.get("each")),
            quotas=tuple([await self._share(quota, frozen.get(f"quota:{quota.name}")) for quota in allowance.quotas]),
        )

    async def _share(self, quota: Quota, frozen: Decimal | None) -> QuotaShare:
        whose = await self._key("by", quota.by) if quota.by else None
        share = ids.keyed_in(self.call.tenant, self.active.store.key, "quota", quota.name, whose)[:32]
        return QuotaShare(
            id=share, name=quota.name, total=await self._amount("total", quota.total, frozen), per=quota.per
        )

    async def _amount(self, name: str, stated: object, at_most: Decimal | None = None) -> Decimal:
        if (amount := as_amount(await self.ask(name, stated) if callable(stated) else stated)) is None:
            raise InvalidInput(f"its allowance's {name} rule did not return a number above zero.")
        return min(amount, at_most or amount)

    def _is_sampled(self) -> bool:
        """The lot is a keyed hash of the call's id, so nobody can predict it, and a retry draws the same."""
        if self.tool.allowance is None or not self.tool.allowance.sample:
            return False
        return (
            int(ids.keyed(self.active.store.key, "sample", self.call.id)[:12], 16) < self.tool.allowance.sample * 16**12
        )


def _is_key(key: object) -> bool:
    if isinstance(key, tuple):
        return bool(key) and all(map(_is_key, key))
    return isinstance(key, str | int | UUID) and not isinstance(key, bool) and key != ""
