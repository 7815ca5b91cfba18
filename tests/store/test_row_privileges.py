"""The role that docs/guides/production.md gives to workers, the inbox and the commands, which can create nothing."""

import re

import psycopg
import pytest

from tests.formats.record import install
from tests.inbox import inbox_process, visitor
from tests.processes import ROOT, Deployment, create_store


async def test_a_role_with_only_row_privileges_runs_everything_on_a_migrated_store(temporal, postgres, tmp_path):
    owner = await create_store(postgres.new_database())
    (grants,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/guides/production.md").read_text(), re.DOTALL)
    with psycopg.connect(owner) as admin:
        admin.execute(grants)
    limited = owner.replace("//bramka@", "//bramka_app@")
    with psycopg.connect(limited) as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute("CREATE TABLE mine (n INTEGER)")

    async with Deployment(temporal, tmp_path, limited) as deployment:

        async def bramka(*command):
            done = await deployment.bramka(*command, BRAMKA_USER="operator")
            assert done.returncode == 0, f"{command}: {done.stderr}"
            return done.stdout

        worker = await deployment.worker(install(tmp_path))
        run = await deployment.client.start("shop", "A-1", context={"customer": 7})
        (approval,) = await deployment.approvals(run)
        assert approval.approval_id in await bramka("pending")
        token = (await bramka("inbox", "tokens", "issue", "lead")).strip()
        async with inbox_process(deployment) as url, visitor(url, token) as http:
            assert approval.approval_id in (await http.get("/")).text
            decided = await http.post(f"/api/approvals/{approval.approval_id}/decision", json={"verdict": "approve"})
            assert decided.is_success
        assert (await run.result()).output.endswith("Refunded to [masked].")

        assert "vouchers" in await bramka("memory", "list")
        for command in (
            ["migrate"],
            ["show", run.id],
            ["stats"],
            ["keys", "new", "lead", "lead.pem"],
            ["denials", "add", "shop", "refund"],
            ["erase", run.id, "--yes"],
            ["prune", "--older-than", "1d", "--yes"],
            ["audit", "--verify"],
        ):
            await bramka(*command)
        assert "permission denied" not in worker.log
