"""deploy/, as far as it can be checked with no container engine."""

import asyncio
import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import httpx
import kubernetes_validate
import pytest
import yaml
from temporalio.client import Client as Temporal

from bramka import Agent, Risk, tool
from bramka.client import Client
from bramka.core.base.errors import SetupError
from bramka.workers.devserver import find_temporal
from bramka.workers.health import answering
from bramka.workers.worker import GRACE, running
from tests.inbox import visitor
from tests.processes import BRAMKA, ROOT, eventually, free_port
from tests.records import audit_of, outcomes
from tests.servers.otlp import Receiver
from tests.servers.postgres import HOW_TO_GET_IT, PostgresServer, find_postgres

DEPLOY = ROOT / "deploy"
MANUAL = (ROOT / "docs/guides/production.md").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
FILES = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
OPTIONAL = ["gke-identity.yaml"]
MANIFESTS = [one for name in FILES for one in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())]
PODS = {one["metadata"]["name"]: one["spec"]["template"]["spec"] for one in MANIFESTS if one["kind"] == "Deployment"}


def test_compose_accepts_the_file_and_publishes_only_on_loopback():
    if not (compose := shutil.which(os.environ.get("BRAMKA_TEST_COMPOSE", "docker-compose"))):
        pytest.skip("Install docker-compose, or set BRAMKA_TEST_COMPOSE to it.")
    command = [compose, "--env-file", os.devnull, "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    assert b"POSTGRES_PASSWORD" in subprocess.run(command, env={}, capture_output=True).stderr
    services = json.loads(subprocess.check_output(command, env={"POSTGRES_PASSWORD": "test"}))["services"]
    assert services.keys() == {"temporal", "postgres", "collector", "setup", "worker", "inbox"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_manifests_fit_the_kubernetes_schemas():
    assert {path.name for path in (DEPLOY / "kubernetes").iterdir()} == {*FILES, *OPTIONAL, "kustomization.yaml"}
    for manifest in [*MANIFESTS, *(yaml.safe_load((DEPLOY / "kubernetes" / name).read_text()) for name in OPTIONAL)]:
        kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_pods_run_what_compose_runs_unprivileged_and_get_time_to_stop():
    assert PODS.keys() == {"worker", "inbox"}
    for name, pod in PODS.items():
        (container,) = pod["containers"]
        assert container["args"] == SERVICES[name]["command"]
        assert container["args"][-1].endswith(str(container["ports"][0]["containerPort"]))
        assert container["readinessProbe"]["httpGet"]["path"] in SERVICES[name]["healthcheck"]["test"][-1]
        assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
    seconds = PODS["worker"]["terminationGracePeriodSeconds"]
    assert seconds > GRACE.total_seconds() + 10 and SERVICES["worker"]["stop_grace_period"] == f"{seconds}s"


def test_the_network_is_closed_but_for_rules_that_name_a_port_and_but_for_dns_a_peer():
    deny, *others = [one["spec"] for one in MANIFESTS if one["kind"] == "NetworkPolicy"]
    assert deny == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    rules = [rule for policy in others for rule in policy.get("ingress", []) + policy.get("egress", [])]
    (dns,) = [rule for rule in rules if not (rule.get("to") or rule.get("from"))]
    assert all(rule["ports"] for rule in rules) and {port["port"] for port in dns["ports"]} == {53}
    blocks = [peer["ipBlock"] for rule in rules for peer in rule.get("to", ()) if "ipBlock" in peer]

    def allowed(address):
        def within(cidr):
            return ipaddress.ip_address(address) in ipaddress.ip_network(cidr)

        return any(within(block["cidr"]) and not any(map(within, block.get("except", ()))) for block in blocks)

    pod_identity, nodes_own_credentials = "169.254.170.23", "169.254.169.254"
    assert allowed(pod_identity) and not allowed(nodes_own_credentials)


def test_only_the_inbox_has_the_signing_key():
    (inbox,), key = PODS["inbox"]["containers"], SERVICES["inbox"]["environment"]["BRAMKA_INBOX_KEY"]
    assert {"name": "BRAMKA_INBOX_KEY", "value": key} in inbox["env"]
    assert os.path.dirname(key) in [mount["mountPath"] for mount in inbox["volumeMounts"]]
    (secret,) = [volume["secret"]["secretName"] for volume in PODS["inbox"]["volumes"] if "secret" in volume]
    assert f"secret generic {secret} --from-file={os.path.basename(key)}" in MANUAL
    assert "keys" not in json.dumps([PODS["worker"], SERVICES["worker"]])


def test_the_manuals_commands_in_the_image_give_a_name_as_its_user_has_none():
    lines = re.findall(r"^.* exec .* tokens issue .*", MANUAL, re.MULTILINE)
    assert len(lines) == 2 and all(" --by " in line for line in lines)


def test_the_image_is_not_root_and_copies_all_that_the_package_needs():
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.findall(r"^USER ([1-9]\d*)", text.rpartition("\nFROM ")[2], re.MULTILINE)
    assert json.loads(re.search(r"^CMD (.*)", text, re.MULTILINE)[1]) == SERVICES["worker"]["command"]
    copied = {name for line in re.findall(r"^COPY (\w.*) \S+$", text, re.MULTILINE) for name in line.split()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert copied >= set(project["tool"]["setuptools"]["package-dir"].values())
    assert all((ROOT / name).exists() for name in copied)
    assert set(re.findall(r"--extra (\w+)", text)) <= project["project"]["optional-dependencies"].keys()


async def status(port, path):
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            return (await http.get(f"http://127.0.0.1:{port}{path}")).status_code
    except httpx.TransportError:
        return None


async def answers(port, path, expected=200):
    async def check():
        return await status(port, path) == expected

    await eventually(check)


@pytest.mark.skipif(not find_postgres(), reason=HOW_TO_GET_IT)
async def test_the_compose_topology_as_plain_processes_survives_a_rollout_and_a_store_outage(tmp_path):
    with ExitStack() as stack:
        database, receiver = stack.enter_context(PostgresServer()), stack.enter_context(Receiver())
        store, ports = database.new_database(), {name: free_port() for name in ("7233", "8233", "8300", "a", "b")}

        machine = {"HOME": str(tmp_path), "PATH": os.path.dirname(sys.executable)}

        def start(name, program, folder, health=""):
            """The service's own command and settings, with its addresses moved to loopback."""

            def moved(text):
                text = text.replace(SERVICES["worker"]["environment"]["BRAMKA_STORE"], store)
                text = text.replace("http://collector:4318", receiver.url).replace("/keys/", f"{tmp_path}/")
                text = re.sub(r"\b(7233|8233|8300|8081)\b", lambda port: str(ports.get(port[0], health)), text)
                return re.sub(r"\$\{.*\}", "", text).replace("0.0.0.0", "127.0.0.1").replace("temporal:", "127.0.0.1:")

            env = {key: moved(value) for key, value in SERVICES[name].get("environment", {}).items()}
            command = [*program, *map(moved, SERVICES[name]["command"])]
            process = stack.enter_context(subprocess.Popen(command, env=env | machine, cwd=folder))
            stack.callback(process.kill)
            return process

        start("temporal", [find_temporal()], tmp_path)
        await answers(ports["8233"], "/api/v1/namespaces/default")
        for _ in range(2):  # It runs at every `up`.
            setup = start("setup", [shutil.which("sh"), *SERVICES["setup"]["entrypoint"][1:]], tmp_path)
            assert await asyncio.to_thread(setup.wait) == 0
        first, second = (start("worker", BRAMKA, ROOT / "examples/orders", ports[name]) for name in "ab")
        start("inbox", BRAMKA, ROOT / "examples/orders")
        for port, path in [(ports["a"], "/readyz"), (ports["b"], "/readyz"), (ports["8300"], "/healthz")]:
            await answers(port, path)

        temporal = await Temporal.connect(f"127.0.0.1:{ports['7233']}")
        async with await Client.connect(temporal, store=store) as client:
            run = await client.start("orders", "Order A-1: broken", context={"customer": "customer-7"})
            (approval,) = await eventually(run.pending)

            sign_in = ["sh", "-c", re.search(r"exec inbox (bramka .*)", MANUAL)[1]]
            env = machine | {"BRAMKA_STORE": store, "USER": "operator"}
            token = subprocess.check_output(sign_in, executable=shutil.which("sh"), env=env, text=True).strip()
            other = await client.start("orders", "Order A-2: broken", context={"customer": "customer-7"})
            (asked,) = await eventually(other.pending)
            async with visitor(f"http://127.0.0.1:{ports['8300']}", token) as http:
                await http.post(f"/api/approvals/{asked.approval_id}/decision", json={"verdict": "deny"})
            await other.result()
            assert [record["assurance"] for record in await audit_of(client, other, "approval.closed")] == ["verified"]
        await eventually(lambda: waiting_runs(temporal))
        first.terminate()
        assert await asyncio.to_thread(first.wait) == 0

        database.stop()
        await answers(ports["b"], "/readyz", 503)
        assert await status(ports["b"], "/healthz") == 200
        decision = {"approval_id": approval.approval_id, "verdict": "approve", "approver": "finance-lead"}
        await temporal.get_workflow_handle(run.id).signal("decide", decision)
        database.start()
        await answers(ports["b"], "/readyz")
        assert outcomes(await run.result()) == [("refund", "done")]

        second.terminate()
        assert await asyncio.to_thread(second.wait) == 0
    assert {"invoke_agent orders", "approval refund", "execute_tool refund"} <= {span.name for span in receiver.spans}
    assert len({span.trace_id for span in receiver.spans}) == 2


async def waiting_runs(temporal):
    return (await temporal.count_workflows("BramkaWaitingTool = 'refund'")).count


async def test_a_stopping_worker_is_alive_but_not_ready_until_its_call_has_finished(temporal, tmp_path):
    started, may_finish, stop, port = asyncio.Event(), asyncio.Event(), asyncio.Event(), free_port()
    where = {"store": f"sqlite:///{tmp_path}/store.db", "task_queue": f"stopping-{port}"}

    @tool(Risk.REVERSIBLE)
    async def note() -> str:
        started.set()
        await may_finish.wait()
        return "noted"

    async def serve():
        async with running(temporal, [Agent("a", tools=[note])], health=str(port), **where):
            await stop.wait()

    worker = asyncio.create_task(serve())
    await answers(port, "/readyz")
    async with await Client.connect(temporal, **where) as client:
        run = await client.start_call("a", "note", {})
        await started.wait()
        stop.set()
        await answers(port, "/readyz", 503)
        assert await status(port, "/healthz") == 200
        may_finish.set()
        await worker
        async with running(temporal, [Agent("a", tools=[note])], **where):
            assert (await run.result()).outcome == "done"


async def test_the_health_port_shrugs_off_nonsense_and_names_a_bad_address():
    port = free_port()
    async with answering(str(port), None, bool):
        for nonsense in (b"\r\n\r\n", b"\xff" * 20_000, b""):
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(nonsense)
        assert (await status(port, "/healthz"), await status(port, "/")) == (200, 404)
        for address, cause in [(str(port), "Choose another"), ("http", "HOST:PORT"), ("127.0.0.1:99999", "HOST:PORT")]:
            with pytest.raises(SetupError, match=cause):
                async with answering(address, None, bool):
                    pass
