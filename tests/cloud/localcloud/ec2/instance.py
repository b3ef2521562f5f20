"""An instance: its power states, the host behind it, and its agent's registration."""

import asyncio
import logging
import subprocess
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from fitout_sandbox import Host, Network, SandboxError
from localcloud.account import ACCOUNT, REGION, Json, arn, new_id
from localcloud.ec2 import tags
from localcloud.ec2.images import Image, Stub
from localcloud.faults import Faults
from localcloud.tasks import spawn

STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# An agent registers this long after boot. As on AWS, a hook's event comes first.
AGENT_SECONDS, SLOW_AGENT_SECONDS = 0.5, 20
# The agent's CommandWorkersLimit: how many commands it runs at once.
COMMAND_WORKERS = 5
# systemd runs this last of all, and says whether it is rebooting or powering off.
SHUTDOWN_HOOK = "/usr/lib/systemd/system-shutdown/local-cloud"
SHUTDOWN_KIND = "/var/lib/amazon/shutdown"
# cloud-init runs what follows this line at every boot, and a plain script only at the first.
BOOTHOOK = b"#cloud-boothook\n"


@dataclass
class Hardware:
    """What all instances run on."""

    network: Network
    workdir: Path
    endpoint: str
    faults: Faults
    syncs: bool = False
    # Whether the instance's role lets its agent register.
    agent_allowed: Callable[["Instance"], bool] = lambda _: True


@dataclass(eq=False)
class Instance:
    hardware: Hardware
    image: Image
    type: str
    zone: str
    subnet: str
    profile: str | None
    user_data: bytes
    shutdown_behavior: str
    client_token: str | None
    tags: dict[str, str]
    public_address: str | None
    is_spot: bool
    id: str = field(default_factory=lambda: new_id("i"))
    reservation: str = field(default_factory=lambda: new_id("r"))
    launched: float = field(default_factory=time.time)
    state: str = "pending"
    reason: str = ""
    # The time in a Spot Instance's interruption notice, once it has one.
    reclaim_time: float | None = None
    # How a stub answers a load balancer. With None it refuses the connection.
    stub_status: int | None = 200
    timeline: list[Json] = field(default_factory=list)
    on_going_down: Callable[[], None] = lambda: None
    # `ping` is what SSM believes, or None before registration. `connected` is whether the agent is there.
    ping: str | None = None
    connected: asyncio.Event = field(default_factory=asyncio.Event)
    command_workers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(COMMAND_WORKERS))
    # These tasks are cancelled when the instance goes down, and report nothing.
    processes: set[asyncio.Task[None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.host: Host | None = None
        self._power = asyncio.Lock()
        self._up = False
        self._insert_disk(address=None)
        self.note("state", state=self.state)

    @property
    def arn(self) -> str:
        return arn("ec2", f"instance/{self.id}")

    @property
    def environment(self) -> dict[str, str]:
        """The agent's environment has systemd's PATH, and leads AWS clients to this cloud."""
        return {
            "PATH": SYSTEM_PATH,
            "AWS_ENDPOINT_URL": self.hardware.endpoint,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"{self.hardware.endpoint}/_metadata/{self.id}/",
        }

    def note(self, event: str, **details: object) -> None:
        self.timeline.append({"time": time.time(), "event": event, **details})

    def keep(self, task: asyncio.Task[None]) -> None:
        self.processes.add(task)
        task.add_done_callback(self.processes.discard)

    def start(self) -> Awaitable[None]:
        if self.state == "stopped":
            self.launched = time.time()
            self._enter("pending")
        return self._in_turn(self._boot)

    def stop(self) -> Awaitable[None]:
        if self.state in ("pending", "running"):
            self._leave("stopping")
        return self._in_turn(self._halt)

    def terminate(self) -> Awaitable[None]:
        if self.state not in ("shutting-down", "terminated"):
            self._leave("shutting-down")
        return self._in_turn(self._destroy)

    def reclaim(self) -> None:
        """EC2 ends a Spot Instance. Its group learns of that only once it is terminated."""
        if self.state in ("shutting-down", "terminated"):
            return
        tell_group, self.on_going_down = self.on_going_down, lambda: None

        async def tell() -> None:
            tell_group()

        self.reason = "Server.SpotInstanceTermination: Spot instance termination"
        self._leave("shutting-down")
        self._in_turn(self._destroy, tell)

    def reboot(self) -> Awaitable[None]:
        self.note("reboot")
        self._disconnect()
        return self._in_turn(self._halt, self._boot)

    def replace_disk(self, image: Image) -> Awaitable[None]:
        async def swap() -> None:
            self._up = False
            if self.host:
                await asyncio.to_thread(self.host.close)
            self.image = image
            self._insert_disk(self.address)

        self._disconnect()
        return self._in_turn(swap, self._boot)

    def copy_disk(self, folder: Path, reboot: bool) -> Awaitable[None]:
        async def copy() -> None:
            if self.host:
                await asyncio.to_thread(self.host.snapshot, folder)

        if not reboot:
            return self._in_turn(copy)
        self._disconnect()
        return self._in_turn(self._halt, copy, self._boot)

    def connect_agent(self) -> None:
        self.ping = "Online"
        self.connected.set()
        self.note("agent-ready")

    def lose_agent(self) -> None:
        self.ping = "ConnectionLost"
        self.connected.clear()
        self.note("agent-lost")

    def _in_turn(self, *steps: Callable[[], Awaitable[None]]) -> Awaitable[None]:
        """Changes of power happen one at a time, and finish even if whoever asked stops waiting."""

        async def run() -> None:
            async with self._power:
                for step in steps:
                    await step()

        return asyncio.shield(spawn(run()))

    def _enter(self, state: str) -> None:
        self.state = state
        self.note("state", state=state)

    def _leave(self, state: str) -> None:
        self._enter(state)
        self.ping = None
        self._disconnect()
        self.on_going_down()

    def _disconnect(self) -> None:
        self.connected.clear()
        for task in self.processes - {asyncio.current_task()}:
            task.cancel()

    def _insert_disk(self, address: str | None) -> None:
        self._first_boot = True
        if isinstance(self.image.disk, Stub):
            self.host = None
            self.address: str = address or self.hardware.network.new_address()
            return
        hardware = self.hardware
        self.host = Host(self.image.disk, hardware.workdir / self.id, hardware.network, syncs=hardware.syncs)
        self.address = self.host.address = address or self.host.address
        self.host.hostname = f"ip-{self.address.replace('.', '-')}"

    async def _boot(self) -> None:
        if self._up or self.state not in ("pending", "running"):
            return
        if self.host:
            try:
                await asyncio.to_thread(self.host.start)
            except SandboxError as error:
                logging.getLogger(__name__).error("%s did not boot: %s", self.id, error)
                self.reason = f"Server.InternalError: {error}"
                self._leave("terminated")
                return
        self._up = True
        if self.state == "pending":
            self._enter("running")
        if self.state == "running":
            self.keep(spawn(self._register()))
            if self.host:
                self._prepare(self.host)
                self.keep(spawn(self._watch(self.host)))

    def _prepare(self, host: Host) -> None:
        files = {SHUTDOWN_KIND: b"", SHUTDOWN_HOOK: f'#!/bin/sh\necho "$1" >{SHUTDOWN_KIND}\n'.encode()}
        script = "/var/lib/amazon/user-data"
        if self._first_boot and self.user_data.startswith(b"#!"):
            files[script] = self.user_data
        elif self.user_data.startswith(BOOTHOOK):
            files[script] = self.user_data.removeprefix(BOOTHOOK)
        for path, content in files.items():
            host.path(path).parent.mkdir(parents=True, exist_ok=True)
            host.path(path).write_bytes(content)
            host.path(path).chmod(0o700)
        if script in files:
            command = ["sh", "-c", f"{script} >/var/log/cloud-init-output.log 2>&1"]
            host.popen(command, env=self.environment, stdin=subprocess.DEVNULL, start_new_session=True)
        self._first_boot = False

    async def _register(self) -> None:
        faults = self.hardware.faults.on
        if isinstance(self.image.disk, Stub) and not self.image.disk.agent:
            return
        booted = time.monotonic()
        await asyncio.sleep(AGENT_SECONDS)
        while self.ping is None and (
            "no-agent" in faults
            or not self.hardware.agent_allowed(self)
            or ("slow-agent" in faults and time.monotonic() < booted + SLOW_AGENT_SECONDS)
        ):
            await asyncio.sleep(AGENT_SECONDS)
        self.connect_agent()

    async def _watch(self, host: Host) -> None:
        """Follows a host that shuts itself down."""
        while host.running:
            await asyncio.sleep(0.5)
        if host.path(SHUTDOWN_KIND).read_text().strip() == "reboot":
            await self.reboot()
        else:
            self.reason = "Client.InstanceInitiatedShutdown: Instance initiated shutdown"
            await (self.terminate() if self.shutdown_behavior == "terminate" else self.stop())

    async def _halt(self) -> None:
        if self.host and self._up:
            await asyncio.to_thread(self.host.stop)
        self._up = False
        if self.state == "stopping":
            self._enter("stopped")

    async def _destroy(self) -> None:
        self._up = False
        if self.host:
            await asyncio.to_thread(self.host.close)
        if self.state != "terminated":
            self._enter("terminated")

    def describe_state(self) -> Json:
        return {"Code": STATE_CODES[self.state], "Name": self.state}

    def describe(self) -> Json:
        view: Json = {
            "InstanceId": self.id,
            "ImageId": self.image.id,
            "InstanceType": self.type,
            "InstanceLifecycle": "spot" if self.is_spot else None,
            "Architecture": self.image.architecture,
            "PlatformDetails": "Linux/UNIX",
            "LaunchTime": self.launched,
            "State": self.describe_state(),
            "Placement": {"AvailabilityZone": self.zone, "Tenancy": "default"},
            "ClientToken": self.client_token,
            "RootDeviceType": "ebs",
            "RootDeviceName": "/dev/xvda",
            "Tags": tags.as_list(self.tags) or None,
        }
        if self.reason:
            view["StateReason"] = {"Code": self.reason.partition(":")[0], "Message": self.reason}
        if self.state == "terminated":
            return view
        if self.profile:
            view["IamInstanceProfile"] = {"Arn": self.profile, "Id": "AIPALOCALCLOUDPROFILE"}
        return view | {
            "SubnetId": self.subnet,
            "VpcId": "vpc-00000001",
            "PrivateIpAddress": self.address,
            "PrivateDnsName": f"ip-{self.address.replace('.', '-')}.{REGION}.compute.internal",
            "PublicIpAddress": self.public_address if self.state == "running" else None,
        }

    def reserved(self) -> Json:
        return {"ReservationId": self.reservation, "OwnerId": ACCOUNT, "Instances": [self.describe()]}
