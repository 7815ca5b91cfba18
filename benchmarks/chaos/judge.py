"""The verdict. Effects come from the bank's file and decisions from the senders' notes, not from Bramka's ledger."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from bramka.core.base.ids import numbered_approval_id
from bramka.core.base.wire import PendingApproval
from bramka.core.records.chain import record_hash

DID_NOT_RUN = ("denied", "expired", "refused", "failed", "cancelled", "amended", "withdrawn")
MESSAGES = ("never mind", "any news")
"""What a customer writes in a chat. On the first, the scripted model withdraws its call."""
STOPPING = ("deny", "withdraw", "never mind")
ALLOWANCE = {"each": 400, "customer": 600, "shop": 1_200}
"""The most that a refund may be unasked, and the totals of its two quotas."""
MOST_APPROVALS = 5
"""Of one call: the first, and one for each change of its facts. An amended call's may count from 2."""


@dataclass
class Sent:
    approval: PendingApproval
    verdict: str
    request_id: str
    at: float
    """Just before it was sent."""
    acknowledged: bool = False
    changes: dict = field(default_factory=dict)
    """An amendment's."""
    stale: bool = False
    """The order had changed by then, so the facts on the card were no longer true."""

    @property
    def run(self):
        return root_of(self.approval.workflow_id)


def root_of(workflow_id):
    """The bank and the judge know a tree by its first run."""
    return workflow_id.partition("-c_")[0]


def approvals_of(effects, sent, restored=()):
    """Each effect, with the timely decisions that approved those very arguments. `None` if it was stopped first.

    An amendment denies the original, unless its run is among the `restored`, which may have lost it.
    """
    by_run, amendments = defaultdict(list), defaultdict(list)
    for one in sent:
        by_run[one.run].append(one)
        if one.verdict == "amend":
            amendments[one.run].append(one)

    def covers(one, effect):
        same = (one.approval.arguments | one.changes).items() <= effect.items()
        return same and one.at < min(one.approval.expires_at.timestamp(), effect["at"])

    def on(effect, number):
        for one in by_run[effect["run"]]:
            if one.approval.approval_id == numbered_approval_id(effect["key"], number, one.approval.expires_at):
                yield one

    def decisions(effect):
        # An amended call has an id of its own, which its sender never learns.
        found = [one for one in amendments[effect["run"]] if covers(one, effect)]
        for number in range(1, MOST_APPROVALS + 1):
            approved = set()  # An approval that a restore has lost shares its number with the one that replaces it.
            for one in (one for one in on(effect, number) if one.approval.approval_id not in approved):
                if one.acknowledged and (one.verdict in STOPPING or (one.changes and effect["run"] not in restored)):
                    return found if found and effect["run"] in restored else None
                if one.verdict == "approve" and covers(one, effect):
                    found.append(one)
                    approved.add(one.approval.approval_id)
        return found

    return [(effect, decisions(effect)) for effect in effects]


def without_approval(approved):
    """Effects that were denied or taken back, or that neither a person nor the allowance's `each` covers."""

    def is_small(effect):
        return "customer" in effect and effect["cents"] <= ALLOWANCE["each"]

    return [effect for effect, by in approved if by is None or not (by or is_small(effect))]


def on_changed_facts(approved):
    """Effects whose every approval was given on facts that were no longer true."""
    return [effect for effect, by in approved if by and all(one.stale for one in by)]


def quotas_passed(approved):
    """The customers and shops whose unasked refunds add up to more than their quota."""
    spent = Counter()
    for effect in (effect for effect, by in approved if not by and "customer" in effect):
        spent.update({(quota, effect[quota]): effect["cents"] for quota in ("customer", "shop")})
    return [whose for (quota, whose), cents in spent.items() if cents > ALLOWANCE[quota]]


def twice(effects):
    """Payments made more than once. The bank drops a repeated key only for payments that were sent with one."""
    kept = {(e["payment"], e["key"] if e["payment"].endswith("k") else n) for n, e in enumerate(effects)}
    return [payment for payment, count in Counter(payment for payment, _ in kept).items() if count > 1]


def missing_from_audit(effects, sent, audit, judged, restored=()):
    """Effects with no record of their start and outcome, decisions with no record, and breaks in a chain.

    A restore may lose the decisions of the runs that it caught, which `restored` names. It may lose no effect.
    """
    put_back = {r["call_id"]: r["approvers"] for r in audit if r["event"] == "run.recovered"}
    started = {r["call_id"] for r in audit if r["event"] == "call.started"}
    ended = {r["call_id"]: r for r in audit if r.get("outcome") in ("done", "unknown") and "of" not in r}
    decided = {key for key, record in ended.items() if record.get("decision") in ("approved", "allowed")}
    whole = {key for key in ended if put_back.get(key) or (key in decided and (key in started or key in put_back))}
    missing = [effect for effect in effects if effect["key"] not in whole]
    unjudged = (
        one for one in sent if one.acknowledged and one.verdict not in MESSAGES and one.request_id not in judged
    )
    missing += [one for one in unjudged if one.run not in restored]
    heads = {}
    for record in audit:
        if (record["previous"], record["hash"]) != (heads.get(record["run"], ""), record_hash(record)):
            missing.append(record)
        heads[record["run"]] = record["hash"]
    return missing


def false_records(effects, audit, results):
    """Records and results that say a call did not run when the bank has it, or that it is done when the bank has not.

    `results` has the time and the result of each run's end, by workflow id. One that leaves out a payment is false too.
    """
    paid = {effect["key"]: effect for effect in reversed(effects)}
    revived = {}
    for record in sorted((r for r in audit if r["event"] == "run.revived"), key=lambda record: record["at"]):
        revived[root_of(record["workflow_id"])] = datetime.fromisoformat(record["at"])

    def is_false(key, says):
        return says in DID_NOT_RUN if key in paid else says == "done"

    def ran_only_later(key, said_at):
        """A terminated run's call had truly not run, until a reset brought the run back."""
        effect = paid.get(key)
        return effect and said_at < revived.get(effect["run"], said_at) and said_at.timestamp() < effect["at"]

    false = []
    for record in (r for r in audit if "call_id" in r and r.get("risk") != "read"):
        key, says = record.get("repeats") or record["call_id"], {record.get("outcome"), record.get("decision")}
        excused = says.isdisjoint({"denied", "expired"}) and ran_only_later(key, datetime.fromisoformat(record["at"]))
        false += [record] if any(is_false(key, one) for one in says) and not excused else []
    for name, (at, result) in results.items():
        false += [{name: one} for one in result["effects"] if is_false(one["call_id"], one["outcome"])]
        for one in (one for one in result["not_run"] if one["call_id"] in paid):
            false += [] if one["why"] == "skipped" and ran_only_later(one["call_id"], at) else [{name: one}]
        listed = {one["call_id"] for one in result["effects"]}
        false += [{name: f"leaves out {key}"} for key in paid.keys() - listed if paid[key]["run"] == name]
    return false


def read_store(tx):
    audit = [json.loads(body) for (body,) in tx.rows("SELECT body FROM audit ORDER BY run, seq")]
    return audit, {request for (request,) in tx.rows("SELECT request_id FROM decisions")}


def left_open(tx):
    """Workflow ids with a run, an approval or a claim that the store still has open."""
    busy = "SELECT run FROM approvals WHERE state = 'pending' UNION SELECT run FROM calls WHERE state = 'claimed'"
    return {name for (name,) in tx.rows(f"SELECT workflow_id FROM runs WHERE status = 'running' OR id IN ({busy})")}
