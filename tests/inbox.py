"""A real `bramka inbox` process, with a worker, a signing key and an identity provider."""

import html
import os
import re
from contextlib import asynccontextmanager
from datetime import timedelta
from types import SimpleNamespace

import httpx

from bramka.core.gate.people import Person
from bramka.core.gate.signing import ApproverKey, SigningKey
from bramka.store import Store, credentials, keys
from tests.processes import ROOT, Deployment, eventually
from tests.servers.identity_provider import IdentityProvider

APP = ROOT / "tests/apps/inbox.py"

ACCOUNTS = {
    name: {"email": f"{name}@example.com", "email_verified": True, "groups": groups}
    for name, groups in {
        "finance-lead": ["finance", "operations"],
        "controller": ["finance", "board", *(f"team-{n}-{'x' * 40}" for n in range(400))],
        "auditor": [],
        "outsider": ["sales"],
    }.items()
} | {"unverified": {"email": "auditor@example.com", "email_verified": False, "groups": ["finance"]}}


@asynccontextmanager
async def inbox_process(deployment, **env):
    """Gives the inbox's URL."""
    log = deployment.folder / f"inbox-{len(list(deployment.folder.glob('inbox-*.log')))}.log"
    with log.open("w") as output, open(os.devnull) as nothing:
        process = deployment.spawn(["inbox", "--port", "0"], env, cwd=ROOT, stdin=nothing, stdout=output, stderr=output)
    try:
        await eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield re.search(r"http://\S+", log.read_text())[0]
    finally:
        process.terminate()
        assert process.wait() == 0 and "Traceback" not in log.read_text(), log.read_text()


@asynccontextmanager
async def office(temporal, folder, store=None, worker=True):
    async with Deployment(temporal, folder, store) as deployment, await Store.open(deployment.store) as store:
        (key_file := folder / "inbox.pem").write_bytes(SigningKey.new_pem())
        public = SigningKey(key_file.read_bytes()).public_pem
        await store.write(keys.add, ApproverKey.from_pem(public, "*", ["finance"]), "test")
        with IdentityProvider(ACCOUNTS) as provider:
            env = provider.env | {
                "BRAMKA_OIDC_ALLOW": "Auditor@example.com, group:finance",
                "BRAMKA_INBOX_OPERATORS": "group:operations",
                "BRAMKA_INBOX_AUDITORS": "group:audit",
                "BRAMKA_INBOX_KEY": str(key_file),
            }
            async with inbox_process(deployment, **env) as url:
                if worker:
                    await deployment.worker(APP)
                yield Office(deployment=deployment, store=store, provider=provider, url=url, env=env)


class Office(SimpleNamespace):
    async def ask(self, agent="support", tool="refund", triggered_by="ticket 7", tenant=None, **arguments):
        """Start a gated call. Gives its run and its approval's path."""
        arguments = arguments or {"order_id": "B-7", "cents": 500}
        run = await self.deployment.client.start_call(agent, tool, arguments, triggered_by=triggered_by, tenant=tenant)
        (approval,) = await self.deployment.approvals(run)
        return run, f"/approvals/{approval.approval_id}"

    def refunds(self, run):
        ledger = self.deployment.folder / "refunds"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [int(line.split()[1]) for line in lines if line.split()[0] == run.id]

    async def token(self, name, *groups, tenants=None, lifetime=timedelta(hours=1)):
        return (
            await self.store.write(
                credentials.issue, Person(name=name, groups=groups, tenants=tenants), lifetime, "test"
            )
        )[1]


def text_of(page):
    """What a page's main part says, without its markup."""
    main = re.sub(r"</?bdi[^>]*>", "", page.text.partition("<main")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def csrf(page):
    return re.search(r'name="csrf" value="(\w+)"', page.text)[1]


@asynccontextmanager
async def visitor(url, token=None):
    """An HTTP client that is signed in with the token, and also sends it to the API."""
    async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as http:
        if token:
            signed_in = await http.post("/sign-in", data={"token": token, "csrf": csrf(await http.get("/sign-in"))})
            assert signed_in.status_code == 303
            http.headers["Authorization"] = f"Bearer {token}"
        yield http
