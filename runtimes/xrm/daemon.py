"""xrmd: one for each machine, serving one request at a time."""

from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.health import Health
from cyclebed.runtimes.xrm import constants as c
from cyclebed.runtimes.xrm.allocator import Allocator
from cyclebed.runtimes.xrm.groups import Groups
from cyclebed.runtimes.xrm.loader import Loader
from cyclebed.runtimes.xrm.pools import Pools
from cyclebed.runtimes.xrm.records import Client, Device
from cyclebed.runtimes.xrm.status import failed
from cyclebed.sim.clock import Action
from cyclebed.sim.server import Server
from cyclebed.sim.threads import HostThread


class Daemon:
    """Get it with `machine.state(Daemon)`.

    Its parts act at once. To take the time that a client would, use them after `request` or
    `wait_turn`. A request's end is fixed as it joins the line, and then put off by every stall
    that begins while it waits.
    """

    def __init__(self, machine: FpgaMachine) -> None:
        self.allocator = Allocator([Device(hardware) for hardware in machine.devices])
        self.pools = Pools(self.allocator)
        self.loader = Loader(self.allocator, self._stall_until)
        self.groups = Groups(c.XRM_MAX_UDF_CU_GROUP_NUM)
        self.groups_v2 = Groups(c.XRM_MAX_UDF_CU_GROUP_NUM_V2)
        self.ready_ps = 0
        """When the latest xclbin load ends."""
        self._clock = machine.clock
        self._server = Server(machine.recorder, f"{machine.name}/xrmd", "daemon")
        self._request_ps = machine.spec.whole("xrm.request")
        self._stalled_ps = 0  # in all, so far
        self._clients: dict[Client, None] = {}
        self._connections = 0
        self.health = Health()
        """Down while it restarts, and with its machine."""
        self._host = machine.health
        self._host.watchers.append(self._follow_host)
        if self._host.is_down:
            self._stop()

    def request(self, action: Action) -> None:
        """Call `action` from the clock, when a request made now has been served."""
        unstalled_end_ps = self._server.reserve(self._request_ps) - self._stalled_ps

        def serve() -> None:
            end_ps = unstalled_end_ps + self._stalled_ps
            if self._clock.now < end_ps:
                self._clock.at(end_ps, serve)
            else:
                action()

        self._clock.at(unstalled_end_ps + self._stalled_ps, serve)

    @property
    def is_idle(self) -> bool:
        """Whether it has no request to serve, and no xclbin to load."""
        return self._server.is_idle

    def wait_turn(self, thread: HostThread, what: str) -> None:
        """Block until a request made now has been served."""
        unstalled_end_ps = self._server.reserve(self._request_ps) - self._stalled_ps
        while self._clock.now < (end_ps := unstalled_end_ps + self._stalled_ps):
            thread.sleep_until(end_ps, what)

    def connect(self) -> Client:
        if len(self._clients) == c.XRM_DEFAULT_LIMIT_CONCURRENT_CLIENT:
            raise failed(f"The daemon has its limit of {len(self._clients)} clients.")
        self._connections += 1
        self._clients[client := Client(self._connections)] = None
        return client

    def connect_for_good(self) -> Client:
        """For a built-in workload, which is the first to reconnect after a restart and takes again
        what it held. That comes to the same as its channels staying on the books."""
        del self._clients[client := self.connect()]
        return client

    def disconnect(self, client: Client) -> None:
        """Take back the client's pools and channels."""
        self._clients.pop(client, None)
        self.pools.recycle(client)
        for channel in list(client.channels):
            channel.close()

    def load(self, device_id: int, file: str, *, instantly: bool = False) -> int:
        """As xrmLoadOneDevice. No request is served until `ready_ps`."""
        return self.loader.load(device_id, file, instantly=instantly).id

    def restart(self, ready_ps: int) -> None:
        """Stop, and come back at that time with the devices as they are but no clients."""
        self._stop()
        self._clock.at(ready_ps, self.health.recover)

    def _follow_host(self) -> None:
        if self._host.is_down:
            self._stop()
        else:
            self.health.recover()

    def _stop(self) -> None:
        self.health.fail()
        for client in list(self._clients):
            client.is_lost = True
            self.disconnect(client)
        self.groups.clear()
        self.groups_v2.clear()

    def _stall_until(self, ready_ps: int) -> None:
        duration_ps = ready_ps - max(self._clock.now, self.ready_ps)
        if duration_ps > 0:
            self.ready_ps = ready_ps
            self._stalled_ps += duration_ps
            self._server.reserve(duration_ps)
