"""What goes wrong around the runs, one fault after another, and the operator who acknowledges restores."""

import asyncio
import json
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

from temporalio.service import RPCError

from benchmarks.chaos import judge
from benchmarks.cluster import TemporalServer
from bramka.store import marks, suspensions
from bramka.store.store import retry_outages
from tests.backups import back_up
from tests.processes import ROOT, WorkerProcess, eventually
from tests.records import reset
from tests.store.test_clock import fast_clock

APP = ROOT / "benchmarks/chaos/app.py"
OTHER_APP = ROOT / "benchmarks/chaos/other_app.py"
APPROVAL_SECONDS = 12


class Faults:
    def __init__(self, seed, storm, deployment, server, postgres, pause):
        self._luck, self._storm = random.Random(seed), storm
        self._deployment, self._server, self._postgres = deployment, server, postgres
        self._temporal, self._store = deployment.temporal, deployment.client._store
        self._workers, self._pause = [], pause
        self.made, self.rounds = Counter(), 0
        self.restored = set()
        """The runs that were open between a backup and its restore, and so may have lost steps."""
        self.terminated, self.not_revived, self._reset_runs = set(), set(), set()

    async def start_workers(self):
        self._deployment.env["APPROVAL_SECONDS"] = str(APPROVAL_SECONDS)
        self._deployment.env["ALLOWANCE"] = json.dumps(judge.ALLOWANCE)
        self._workers = [await self._deployment.worker(APP) for _ in range(2)]

    async def break_things(self, enough):
        faults = [self._kill, self._freeze, self._skew, self._stray, self._reset, self._terminate_and_reset]
        faults += [self._disturb_sub_agents, self._restart_temporal, self._restore]
        faults += [self._restart_database] if self._postgres else []
        while True:
            self._luck.shuffle(faults)
            for fault in faults:
                await asyncio.sleep(self._pause * self._luck.uniform(0.5, 1.5))
                if enough():
                    return
                await fault()
            self.rounds += 1
            print(f"... round {self.rounds}: {self._storm.gated_calls():,} gated calls", file=sys.stderr, flush=True)

    async def operate(self):
        """Acknowledge each restore that Bramka reports, after a moment in which effects must wait.

        Restore the allowance too, whenever a denied sample has suspended it.
        """
        while True:
            await asyncio.sleep(1)
            if suspended := await self._read(suspensions.standing):
                done = await self._deployment.bramka("allowances", "restore", suspended[0].agent, "refund")
                self.made["allowances restored"] += done.returncode == 0
            if await self._read(marks.unacknowledged):
                await asyncio.sleep(1)
                done = await self._deployment.bramka("store", "acknowledge-restore", "--reason", "chaos")
                self.made["restores acknowledged"] += done.returncode == 0

    async def _read(self, work):
        return await retry_outages(lambda: self._store.read(work))

    async def _replace_a_worker(self, **env):
        victim = self._luck.randrange(2)
        self._workers[victim].kill()
        self._workers[victim] = await self._deployment.worker(APP, **env)

    async def _kill(self):
        self.made["worker kills"] += 1
        await self._replace_a_worker()

    async def _skew(self):
        self.made["workers ten minutes ahead"] += 1
        self._deployment.forking = False  # A fork would keep its parent's clock.
        await self._replace_a_worker(**fast_clock())
        self._deployment.forking = True

    async def _freeze(self):
        process = self._luck.choice(self._workers).process
        process.send_signal(signal.SIGSTOP)
        self.made["worker freezes"] += 1
        await asyncio.sleep(self._luck.uniform(9, 13))  # Longer than the heartbeat timeout.
        process.send_signal(signal.SIGCONT)

    async def _stray(self):
        """Each is left alone for a while if it starts. The judge sees any harm that it does."""
        deployment, folder = self._deployment, self._deployment.folder / f"stray-{self.rounds}"
        folder.mkdir()
        async with TemporalServer(folder) as other:
            elsewhere = {"TEMPORAL_ADDRESS": other.client.service_client.config.target_host}
            own_store = {"BRAMKA_STORE": f"sqlite:///{folder}/store.db"}
            for app, env in (OTHER_APP, {}), (APP, own_store), (APP, elsewhere):
                deployment.workers.append(WorkerProcess(deployment, app, env))
            strays = deployment.workers[-3:]
            await eventually(lambda: all("Serving" in one.log or one.process.poll() is not None for one in strays))
            await asyncio.sleep(3)
            for stray in strays:
                self.made["stray workers that served" if "Serving" in stray.log else "stray workers refused"] += 1
                stray.kill()

    def _some_runs(self, number):
        going = sorted(self._storm.going)
        return self._luck.sample(going, min(number, len(going)))

    async def _reset(self):
        # Mostly runs that are going, and some that have ended.
        for name in [*self._some_runs(4), self._luck.choice(self._storm.started)]:
            with suppress(RPCError, IndexError):
                self._reset_runs.add(name)
                await reset(self._temporal, name, self._luck.choice)
                self.made["run resets"] += 1

    async def _terminate_and_reset(self):
        for name in self._some_runs(3):
            with suppress(RPCError):
                await self._temporal.get_workflow_handle(name).terminate()
                self.terminated.add(name)
                self._reset_runs.add(name)
                self.not_revived.add(name)
        for name in sorted(self.not_revived):
            await asyncio.sleep(self._luck.uniform(0, 3))  # A worker may or may not have closed its record by now.
            with suppress(RPCError, IndexError):
                await reset(self._temporal, name, lambda tasks: self._luck.choice(tasks[-3:]))
                self.not_revived.remove(name)
                self.made["runs terminated, then reset"] += 1

    async def _disturb_sub_agents(self):
        for name in list(dict.fromkeys(reversed(self._storm.sub_agents)))[:3]:
            with suppress(RPCError, IndexError):
                if self._luck.random() < 0.5:
                    await reset(self._temporal, name, self._luck.choice)
                    self.made["sub-agents reset"] += 1
                else:
                    await self._temporal.get_workflow_handle(name).terminate()
                    self.made["sub-agents terminated"] += 1

    async def _restore(self):
        started = len(self._storm.started)
        self.restored |= {name for name in self._storm.going | self._reset_runs if await self._storm.is_open(name)}
        self.restored |= set(map(judge.root_of, await self._read(judge.left_open)))
        restore = await back_up(self._deployment.store)
        await asyncio.sleep(self._luck.uniform(2, 5))

        async def put_back():
            with suppress(subprocess.CalledProcessError):  # It can deadlock with a worker, and then changes nothing.
                await restore()
                return True

        await eventually(put_back)
        self.restored |= set(self._storm.started[started:])
        self.made["store restores"] += 1

    async def _restart_database(self):
        await asyncio.to_thread(self._postgres.stop)
        self.made["database crashes"] += 1
        await asyncio.sleep(self._luck.uniform(0, 3))
        await asyncio.to_thread(self._postgres.start)

    async def _restart_temporal(self):
        self._server.kill()
        self.made["Temporal kills"] += 1
        await asyncio.sleep(self._luck.uniform(0, 3))
        await self._server.start()
