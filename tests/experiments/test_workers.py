import asyncio
import json
import os
import pwd
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import distributed
import pandas as pd
import psutil
import pytest
from tornado.iostream import SSLIOStream

from graphalloc import InputError
from graphalloc.experiments.workers import connect

SWEEP = """
from graphalloc.stream import Cluster

def work(x, cluster, checkpoint_dir):
    return square(x, trace, gate, checkpoint_dir) * cluster.devices

ys = ex.sweep(work, [dict(x=x, cluster=Cluster(2)) for x in range(4)])
report.table("swept", pd.DataFrame({"y": ys}))
"""


@contextmanager
def dask_process(folder, environment, *arguments):
    """A scheduler or worker with a home, a working folder and a temporary folder of its own."""
    folder.mkdir()
    own = environment | {"HOME": str(folder), "TMPDIR": str(folder), "GRAPHALLOC_RESULTS": str(folder)}
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    process = subprocess.Popen(
        [*command, "--dashboard-address", "127.0.0.1:0"], cwd=folder, env=own, stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def scheduler(project, tmp_path):
    with ExitStack() as stack:
        card = tmp_path / "scheduler.json"
        arguments = ("scheduler", "--port", "0", "--scheduler-file", card)
        stack.enter_context(dask_process(tmp_path / "scheduler", project.environment, *arguments))
        deadline = time.monotonic() + 120
        while not (card.exists() and card.read_text().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        arguments = ("worker", address, "--nthreads", "1", "--no-nanny")
        workers = [
            stack.enter_context(dask_process(tmp_path / name, project.environment, *arguments))
            for name in "vw"
        ]
        yield address, {worker.pid for worker in workers}


def test_remote_workers_give_the_right_table_though_one_is_killed(project, scheduler):
    address, workers = scheduler
    gate = project.gate()
    project.notebook("a", f"gate = {str(gate)!r}", SWEEP)
    with project.start("--scheduler", address) as runner:
        project.wait_for_calls(1)
        lost, victim, _ = project.calls()[0]
        assert int(victim) in workers
        os.kill(int(victim), signal.SIGKILL)
        gate.unlink()
        output, _ = runner.communicate(timeout=600)
    assert runner.returncode == 0, output
    assert [x for x, _, _ in project.calls()].count(lost) == 2
    assert (project.out / "a/swept.csv").read_text() == "y\n0\n2\n8\n18\n"


def test_the_studies_run_side_by_side_on_shared_workers_each_with_its_own_modules(project):
    meet = """
import time
open("here", "w").close()
while not os.path.exists("../{}/here"):
    time.sleep(0.05)
"""
    sweep = """
def work(x):
    import mine, tqdm
    tqdm.tqdm.get_lock()  # as any progress bar does
    return mine.gain * x, os.getpid()

rows = ex.sweep(work, [{"x": x} for x in range(1, 9)])
report.table("rows", pd.DataFrame(rows, columns=["y", "worker"]))
"""
    for study, other, gain in ("stream", "jobs", 2), ("jobs", "stream", 30):
        project.notebook(f"{study}/a", "", meet.format(other), sweep)
        (project.root / "notebooks" / study / "mine.py").write_text(f"gain = {gain}")
    assert "leaked semaphore" not in project.reproduce("--workers", 2)
    stream, jobs = (pd.read_csv(project.out / study / "a/rows.csv") for study in ("stream", "jobs"))
    assert (stream["y"].sum(), jobs["y"].sum()) == (2 * 36, 30 * 36)
    assert len({*stream["worker"], *jobs["worker"]}) <= 2
    assert project.reproduce("--workers", 2).count("up to date") == 2


def test_workers_that_hold_older_code_are_passed_over(project):
    sweep = (
        "report.table('ys', pd.DataFrame({'y': ex.sweep(square, [dict(x=x, trace=trace) for x in (2, 3)])}))"
    )
    edit = f"open({str(project.probe)!r}, 'w').write({project.probe.read_text().replace('x * x', '-x')!r})"
    project.notebook("1_before", "", sweep, edit)
    project.notebook("2_after", "", "ex.load_table('1_before', 'ys')", sweep)
    project.reproduce("--workers", 2)
    assert pd.read_csv(project.out / "2_after/ys.csv")["y"].tolist() == [-2, -3]


def test_an_address_with_no_scheduler_is_refused(monkeypatch):
    monkeypatch.setattr("graphalloc.experiments.workers._CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers at tcp://127.0.0.1"):
            connect(f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def as_nobody(attempt):
    """Whether `attempt` succeeds in a process of the unprivileged account."""
    if not (child := os.fork()):
        status = 1
        try:
            os.setgroups([])
            os.setgid(pwd.getpwnam("nobody").pw_gid)
            os.setuid(pwd.getpwnam("nobody").pw_uid)
            status = 0 if attempt() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def answer(address, message, wrap=lambda plain: plain):
    with suppress(OSError), wrap(socket.create_connection(address, timeout=5)) as peer:
        peer.sendall(message)
        return peer.recv(100)
    return b""


def without_certificate(plain):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(plain)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second account")
def test_another_account_gets_into_no_server_of_a_run_and_ctrl_c_ends_them_all_quietly(project):
    project.notebook(
        "a", f"gate = {str(project.gate())!r}", "print(os.getpid(), file=open('../kernel', 'w'))", SWEEP
    )
    with project.start("--workers", 2) as runner:
        try:
            project.wait_for_calls(2)
            processes = [psutil.Process(runner.pid), *psutil.Process(runner.pid).children(recursive=True)]
            kernel = psutil.Process(int((project.root / "kernel").read_text()))
            ports = {
                process: [tuple(c.laddr) for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
                for process in processes
            }
            # The kernel's one port takes its own forks' output, behind a random password, and sends nothing.
            assert len(ports.pop(kernel)) <= 1
            sockets = {c.laddr for c in kernel.net_connections("unix") if c.laddr}
            assert len(sockets) == 5
            for path in sockets:
                assert not as_nobody(lambda path=path: socket.socket(socket.AF_UNIX).connect_ex(path) == 0)

            dask_ports = [address for some in ports.values() for address in some]
            assert len(dask_ports) == 5  # the scheduler, two workers and their nannies
            request = b"GET /health HTTP/1.0\r\n\r\n"
            for address in dask_ports:
                assert as_nobody(lambda address=address: socket.create_connection(address))
                # Dask greets whoever it admits. A TLS alert starts with byte 21.
                assert as_nobody(lambda address=address: answer(address, request)[:1] in (b"", b"\x15"))
                assert as_nobody(lambda address=address: not answer(address, b"", without_certificate))
            (key,) = project.cache.rglob("key.pem")
            assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0

            def with_key(plain):
                context = ssl.create_default_context(cafile=key)
                context.check_hostname = False
                context.load_cert_chain(key)
                return context.wrap_socket(plain)

            assert all(answer(address, b"", with_key) for address in dask_ports)
        finally:
            os.killpg(runner.pid, signal.SIGINT)
        output, _ = runner.communicate(timeout=120)
    assert runner.returncode == 130 and all(line.startswith("    a: cell") for line in output.splitlines())
    _, alive = psutil.wait_procs(processes[1:], timeout=20)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert not list(project.out.iterdir()) and not key.exists()


def test_one_broken_tls_connection_does_not_break_another(tmp_path):
    pair = distributed.Security.temporary()
    (key := tmp_path / "key").write_text(pair.tls_client_key + pair.tls_client_cert)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(key)

    def connected():
        near, far = socket.socketpair()
        with ThreadPoolExecutor(1) as thread:
            accepted = thread.submit(server.wrap_socket, far, server_side=True)
            return without_certificate(near), accepted.result()

    async def read_after_a_broken_pipe():
        (broken, gone), (peer, healthy) = connected(), connected()
        stream = SSLIOStream(healthy)
        await stream.wait_for_handshake()
        gone.close()
        with pytest.raises(OSError):
            broken.send(b"x")
        reading = stream.read_bytes(2)
        peer.send(b"ok")
        return await reading

    assert asyncio.run(read_after_a_broken_pipe()) == b"ok"
