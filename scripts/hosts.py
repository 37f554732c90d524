"""Run four ranks on four hosts that are network namespaces of this machine, and then break the run.

    sudo python scripts/hosts.py [--only plastic|training] [--mpiexec PATH]

It needs Linux, root, iproute2, util-linux, mpi4py, and MPICH or Open MPI. It exits with 1 at the first
failure. The hosts, their processes and their files live in namespaces that end with the script, however it
ends, and have no route out. Only the kernel cache is written outside them.

The hosts differ. Only the first sees the output folder, and the last compiles for a generic processor into
the cache that all share. The launcher has a fifth host, and reaches the others through the same links.
"""

import argparse
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

HOSTS = ("host0", "host1", "host2", "host3")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate((*HOSTS, "head"), 1)}
FOLDER = Path("/run/trial")
OUTPUTS, LOG = FOLDER / "outputs", FOLDER / "log"
# While the first exists, rank 0 halts before it names a new checkpoint, and says so with the second.
HALT, HALTED = FOLDER / "halt", FOLDER / "halted"
DELAY_S = 0.001
# A run that has lost a rank must end within the timeout, the 10 s that rank 0 has to save, and a margin.
TIMEOUT_S, MARGIN_S = 3.0, 10.0
RUN_SECONDS = 600.0

# It stands in for ssh. As with ssh, to kill it ends nothing on the host, and behind a cut link it hangs.
REMOTE_SHELL = f"""#!/bin/sh
host=$1; shift
[ $host = host0 ] || hide="mount -t tmpfs none {OUTPUTS};"
[ $host = host3 ] && export TICKWISE_CPU_NAME=generic
setsid --fork --wait ip netns exec $host unshare --uts --ipc \\
    sh -c "hostname $host; mount -t tmpfs none /dev/shm; $hide $*"
status=$?
while [ -e {FOLDER}/cut-$host ]; do sleep 0.2; done
exit $status
"""

RANK = f"""
import os, time
from tickwise.cli import main
from tickwise.runtime import files

def flush_and_halt(path, flush=files.flush_to_disk):
    flush(path)
    while path.suffix == ".safetensors" and os.path.exists("{HALT}"):
        open("{HALTED}", "w").close()
        time.sleep(0.01)

files.flush_to_disk = flush_and_halt
main()
"""

# A closed port answers at once, with a reset.
ROUND_TRIP = """
import socket, sys, time
def seconds():
    with socket.socket() as probe:
        started = time.perf_counter()
        probe.connect_ex((sys.argv[1], 9))
        return time.perf_counter() - started
print(min(seconds() for _ in range(50)))
"""


class TrialError(Exception):
    pass


def require(holds: object, failure: str) -> None:
    if not holds:
        raise TrialError(failure)


def shell(command: str) -> str:
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


def wait_for(condition: Callable[[], object], seconds: float, failure: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        require(time.monotonic() < deadline, f"{failure} after {seconds:g} s")
        time.sleep(0.05)


def build_network() -> None:
    """Each host's eth0 is paired with a port of its name, on a bridge in this process's namespace."""
    shell("mount -t tmpfs none /run")
    OUTPUTS.mkdir(parents=True)
    names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
    (FOLDER / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    shell(f"mount --bind {FOLDER}/hosts /etc/hosts")
    (FOLDER / "remote").write_text(REMOTE_SHELL)
    (FOLDER / "remote").chmod(0o755)
    (FOLDER / "rank.py").write_text(RANK)
    shell("ip link add name switch up type bridge")
    for host, address in ADDRESSES.items():
        shell(f"ip netns add {host}")
        shell(f"ip link add name {host} up master switch type veth peer name eth0 netns {host}")
        shell(f"ip -n {host} link set dev eth0 addrgenmode none")
        shell(f"ip -n {host} address add {address}/24 dev eth0")
        shell(f"ip -n {host} link set dev eth0 up")
        shell(f"ip -n {host} link set dev lo up")


def bytes_sent() -> list[int]:
    links = {link["ifname"]: link for link in json.loads(shell("ip -json -stats link"))}
    return [links[host]["stats64"]["rx"]["bytes"] for host in HOSTS]


def round_trip_s() -> float:
    command = ["ip", "netns", "exec", "host1", sys.executable, "-c", ROUND_TRIP, ADDRESSES["host2"]]
    return float(subprocess.check_output(command))


@contextmanager
def delayed_links() -> Iterator[None]:
    """Put a switch that holds each frame back in the bridge's place. Not every kernel has `tc netem`."""
    every_protocol, packet_level, offload_header = 3, 263, 15
    ports = []
    for host in ADDRESSES:
        shell(f"ip link set dev {host} nomaster")
        ports.append(port := socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
        # A veth leaves checksums and segments to the receiver. This header carries that along.
        port.setsockopt(packet_level, offload_header, 1)
        port.bind((host, every_protocol))
    is_over = threading.Event()
    relay = threading.Thread(target=_relay, args=(ports, is_over), daemon=True)
    relay.start()
    yield
    is_over.set()
    relay.join()
    for host, port in zip(ADDRESSES, ports, strict=True):
        port.close()
        shell(f"ip link set dev {host} master switch")


def _relay(ports: list[socket.socket], is_over: threading.Event) -> None:
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    port_of: dict[bytes, socket.socket] = {}
    while not is_over.is_set():
        for port in select.select(ports, [], [], max(held[0][0] - time.monotonic(), 0) if held else 0.1)[0]:
            frame, (_, _, direction, *_) = port.recvfrom(2**17)
            if direction != socket.PACKET_OUTGOING:
                receiver, sender = frame[10:16], frame[16:22]
                port_of[sender] = port
                onward = [port_of[receiver]] if receiver in port_of else set(ports) - {port}
                held.extend((time.monotonic() + DELAY_S, each, frame) for each in onward)
        while held and held[0][0] <= time.monotonic():
            _, port, frame = held.popleft()
            port.send(frame)


def processes_on(*hosts: str) -> list[psutil.Process]:
    found = []
    for pid in (pid for host in hosts for pid in shell(f"ip netns pids {host}").split()):
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(int(pid)))
    return found


def ranks_on(*hosts: str) -> list[psutil.Process]:
    """Return those that are awake."""
    found = []
    for process in processes_on(*hosts):
        with suppress(psutil.NoSuchProcess):
            if process.cmdline()[1:2] == [f"{FOLDER}/rank.py"] and process.status() != psutil.STATUS_STOPPED:
                found.append(process)
    return found


@contextmanager
def killed(host: str) -> Iterator[None]:
    (rank,) = ranks_on(host)
    rank.kill()
    yield


@contextmanager
def cut(host: str) -> Iterator[None]:
    """Frames vanish. The host keeps its carrier, so its system reports nothing."""
    (FOLDER / f"cut-{host}").touch()
    shell(f"ip link set dev {host} nomaster")
    yield
    shell(f"ip link set dev {host} master switch")
    (FOLDER / f"cut-{host}").unlink()


@contextmanager
def parted(*hosts: str) -> Iterator[None]:
    """These hosts reach all others, but not each other."""
    for host in hosts:
        shell(f"bridge link set dev {host} isolated on")
    yield
    for host in hosts:
        shell(f"bridge link set dev {host} isolated off")


@contextmanager
def hung(host: str) -> Iterator[None]:
    """The launcher's agent stops with the rank. Both wake when the run is over, and must end then."""
    stopped = processes_on(host)
    for process in stopped:
        process.suspend()
    yield
    for process in stopped:
        with suppress(psutil.NoSuchProcess):
            process.resume()


@dataclass(frozen=True)
class Fault:
    """`named` must stand in Tickwise's one message. Without it, the launcher ends the run and reports."""

    name: str
    happen: Callable
    hosts: tuple[str, ...]
    named: str = ""
    is_during_checkpoint: bool = False


FAULTS = (
    Fault("rank 2 killed", killed, ("host2",)),
    Fault("host3 cut off", cut, ("host3",), "from rank 3 on host3, so"),
    Fault("rank 0 killed during a checkpoint", killed, ("host0",), "", True),
    Fault("host0 cut off during a checkpoint", cut, ("host0",), "from rank 0 on host0, so", True),
    Fault("host1 hung", hung, ("host1",), "from rank 1 on host1, so"),
    Fault("host1 parted from host2", parted, ("host1", "host2"), "rank 2 on host2"),
)


class Plastic:
    """A simulation whose length counts in ticks."""

    name, short, endless, checkpoint = "plastic", 1000, 10**8, "checkpoint.safetensors"
    options = ("--checkpoint-every-s", "0.2")

    def __init__(self) -> None:
        from tickwise import models

        self.config = replace(models.plastic_balanced(0.02, 100), duration_ms=20.0).write(FOLDER / self.name)
        # The written input spikes end, and a current keeps the cells firing after them.
        content = json.loads(self.config.read_text())
        content["inputs"]["current"] = {"input_type": "current_clamp", "module": "IClamp", "amp": 700.0}
        content["inputs"]["current"] |= {"delay": 1.0, "duration": self.endless / 10, "node_set": "E"}
        self.config.write_text(json.dumps(content))

    def set_length(self, length: int) -> None:
        content = json.loads(self.config.read_text())
        content["run"]["tstop"] = length / 10
        self.config.write_text(json.dumps(content))

    def progress(self, checkpoint: Path) -> int:
        from tickwise.runs.simulation_checkpoint import SimulationCheckpoint

        return sum(reached.state.tick for reached in SimulationCheckpoint.read(checkpoint).reached.values())


class Training:
    """A training whose length counts in updates."""

    name, short, endless, checkpoint = "training", 3, 10**6, "training/checkpoint.safetensors"
    options = ()

    def __init__(self) -> None:
        from tickwise.models.cue_task import cue_network, training_section

        model = cue_network(50)
        section = training_section(model, "bptt") | {"steps_per_epoch": 1, "batch_size": 6}
        section["callbacks"] = {"callbacks_dir": "training"}
        self.config = model.write(FOLDER / self.name, training=section)

    def set_length(self, length: int) -> None:
        content = json.loads(self.config.read_text())
        content["training"]["n_epochs"] = length
        self.config.write_text(json.dumps(content))

    def progress(self, checkpoint: Path) -> int:
        from tickwise.training.checkpoint import read_checkpoint

        return len(read_checkpoint(checkpoint).history.updates)


class Trial:
    def __init__(self, model: Plastic | Training, mpiexec: str, timeout_s: float) -> None:
        self.model, self.timeout_s = model, timeout_s
        self.output = OUTPUTS / model.name
        self.checkpoint = self.output / model.checkpoint
        self.is_mpich = "HYDRA" in shell(f"ip netns exec head {mpiexec} --version")
        if self.is_mpich:
            options = f"-launcher rsh -launcher-exec {FOLDER}/remote -hosts {','.join(HOSTS)}"
        else:
            options = (
                f"--host {','.join(HOSTS)} --allow-run-as-root --bind-to none "
                "--mca pml ob1 --mca btl tcp,self "
                f"--prtemca plm_ssh_agent {FOLDER}/remote --prtemca plm_ssh_no_tree_spawn 1"
            )
        self.launcher = ["ip", "netns", "exec", "head", mpiexec, *options.split(), "-n", "4"]

    def say(self, text: str) -> None:
        print(f"{self.model.name}: {text}", flush=True)

    def start(self) -> subprocess.Popen:
        command = [sys.executable, FOLDER / "rank.py", "run", self.model.config, *self.model.options]
        command += ["--output", self.output, "--threads", "1", "--resume"]
        # On one machine, MPI's libraries would find a way around the links.
        variables = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0", "FI_PROVIDER": "tcp"}
        variables["TICKWISE_RANK_TIMEOUT_S"] = str(self.timeout_s)
        with LOG.open("w") as log:
            words, environment = [*self.launcher, *map(str, command)], os.environ | variables
            return subprocess.Popen(words, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def alone(self, length: int) -> tuple:
        import tickwise

        self.model.set_length(length)
        shutil.rmtree(folder := FOLDER / "alone", ignore_errors=True)
        require(tickwise.load(self.model.config).run(folder, threads=1).n_spikes, "nothing fired")
        return outcome(folder)

    def finish(self, expected: tuple, what: str) -> None:
        before, started = bytes_sent(), time.monotonic()
        require(self.start().wait(RUN_SECONDS) == 0, f"{what}: the run failed")
        sent = [after - earlier for after, earlier in zip(bytes_sent(), before, strict=True)]
        require(json.loads((self.output / "run.json").read_text())["ranks"] == 4, "the ranks ran alone")
        require(outcome(self.output) == expected, f"{what}: the result is not that of one process")
        require(not list(self.output.rglob(".*")), f"{what}: unfinished files are left")
        # A host whose rank only starts and ends sends a small part of this.
        require(min(sent) > 200_000, f"{what}: only {sent} bytes crossed the links")
        self.say(
            f"{what}: digest {expected[0][:12]} as on one process, in {time.monotonic() - started:.0f} s; "
            f"the hosts sent {', '.join(f'{n_bytes // 1000:,}' for n_bytes in sent)} kB"
        )

    def run_whole(self) -> None:
        expected = self.alone(self.model.short)
        require((seconds := round_trip_s()) < DELAY_S, f"a round trip takes {seconds} s without a delay")
        self.finish(expected, f"round trip {1000 * seconds:.2f} ms")
        shutil.rmtree(self.output)
        with delayed_links():
            require(2 * DELAY_S <= (seconds := round_trip_s()) < 0.1, f"a round trip takes {seconds} s")
            self.finish(expected, f"round trip {1000 * seconds:.2f} ms")
        shutil.rmtree(self.output)

    def start_parted(self) -> None:
        """As behind a firewall, the launcher reaches all hosts, but two of them never reach each other."""
        with parted("host1", "host2"):
            started = time.monotonic()
            require(
                self.start().wait(3 * max(self.timeout_s, 10.0) + 60) != 0, "the run went around the links"
            )
        wait_for(lambda: not processes_on(*ADDRESSES), 60, "processes are left")
        log = LOG.read_text()
        errors = [line for line in log.splitlines() if line.startswith("Error: ")]
        is_clear = errors and ("firewall" in errors[0] or "links" in errors[0])
        require(is_clear and "Traceback" not in log, "no message on the connection")
        self.say(f"parted from the start: ended in {time.monotonic() - started:.0f} s. {errors[0]}")

    def run_through(self, faults: Sequence[Fault]) -> None:
        """Each run goes on from what the fault before it has left."""
        self.model.set_length(self.model.endless)
        for fault in faults:
            self.suffer(fault)
        saved = self.progress()
        self.finish(self.alone(saved + self.model.short), f"resumed at {saved:,}")
        log = LOG.read_text()
        require(f"at tick {saved:,}." in log or f"after update {saved}." in log, "the run began anew")

    def progress(self) -> int:
        """Reading a checkpoint verifies its checksum."""
        return self.model.progress(self.checkpoint) if self.checkpoint.exists() else 0

    def suffer(self, fault: Fault) -> None:
        from tickwise.runtime.folder_lock import locked_folder

        def version() -> int:
            require(launcher.poll() is None, f"{fault.name}: the run ended before the fault")
            return self.checkpoint.stat().st_mtime_ns if self.checkpoint.exists() else 0

        def has_ended() -> bool:
            # Open MPI's launcher outlives the ranks while it cannot reach its agent on some host.
            return launcher.poll() is not None or not (self.is_mpich or ranks_on(*HOSTS))

        earlier, launcher = self.progress(), self.start()
        first = version()
        wait_for(lambda: version() != first, RUN_SECONDS, "no checkpoint")
        if fault.is_during_checkpoint:
            HALT.touch()
            wait_for(HALTED.exists, RUN_SECONDS, "no further checkpoint")
        with fault.happen(*fault.hosts):
            started = time.monotonic()
            HALT.unlink(missing_ok=True)
            bound_s = self.timeout_s + max(self.timeout_s, 10.0) + MARGIN_S
            wait_for(has_ended, bound_s, f"{fault.name}: the run goes on")
            seconds = time.monotonic() - started
            # Those behind a cut link must end by themselves.
            wait_for(lambda: not ranks_on(*HOSTS), bound_s - seconds, f"{fault.name}: a rank is left")
        wait_for(lambda: not processes_on(*ADDRESSES), 60, f"{fault.name}: processes are left")
        HALTED.unlink(missing_ok=True)
        log = LOG.read_text()
        errors = [line for line in log.splitlines() if line.startswith("Error: ")]
        # Once the link is back, a launcher that is still there shows the other side's message too.
        errors = errors if self.is_mpich else errors[:1]
        require(launcher.wait() != 0 and "Traceback" not in log, f"{fault.name}: a wrong ending")
        if fault.named:
            is_clear = len(errors) == 1 and fault.named in errors[0] and "--resume" in errors[0]
            require(is_clear, f"{fault.name}: no single message with {fault.named!r} and the remedy")
        else:
            require(fault.hosts[0] in log and "--resume" in log, f"{fault.name}: no host and remedy")
        with locked_folder(self.output):
            require(self.progress() > earlier, f"{fault.name}: nothing was saved")
        self.say(
            f"{fault.name}: ended in {seconds:.1f} s. {' '.join(errors) or 'The launcher names the host.'}"
        )


def outcome(folder: Path) -> tuple:
    """Return the digest, and the bytes of all weights that were learned."""
    import h5py

    def take(name: str, item: h5py.Dataset) -> None:
        if name.endswith("syn_weight"):
            weights.append(item[()].tobytes())

    weights: list[bytes] = []
    for path in sorted(folder.rglob("*.h5")):
        with h5py.File(path) as file:
            file.visititems(take)
    require(weights, f"{folder} has no weights")
    return json.loads((folder / "run.json").read_text())["digest"], weights


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["plastic", "training"])
    listed = "".join(f"\n{number}: {fault.name}" for number, fault in enumerate(FAULTS))
    only = f"run only these faults or, with no number, only what comes before them{listed}"
    parser.add_argument("--faults", nargs="*", type=int, choices=range(len(FAULTS)), help=only)
    parser.add_argument("--mpiexec", help="the launcher of the MPI that mpi4py loads")
    parser.add_argument("--timeout-s", type=float, default=TIMEOUT_S, help="the ranks' limit on silence")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (given.inside and os.getpid() == 1):
        if os.geteuid() or not all(map(shutil.which, ("ip", "bridge", "unshare"))):
            parser.error("this needs root, iproute2 and util-linux")
        apart = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*apart, sys.executable, *sys.argv, "--inside"])

    from tickwise.errors import TickwiseError
    from tickwise.runtime.launchers import launcher_command

    # The first process of a namespace gets only the signals that it handles.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    if not (mpiexec := given.mpiexec or next(iter(launcher_command(4)), None)):
        parser.error("there is no mpiexec; install MPICH or Open MPI")
    build_network()
    socket.sethostname("head")
    try:
        for model in (Plastic, Training):
            if given.only in (None, model.name):
                trial = Trial(model(), mpiexec, given.timeout_s)
                if not given.faults:
                    trial.run_whole()
                    if model is Plastic:
                        trial.start_parted()
                if chosen := FAULTS if given.faults is None else [FAULTS[n] for n in given.faults]:
                    trial.run_through(chosen)
    except (TrialError, TickwiseError, subprocess.TimeoutExpired) as error:
        print(f"{LOG.read_text() if LOG.exists() else ''}\nFailed: {error}", file=sys.stderr)
        return 1
    print("Passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
