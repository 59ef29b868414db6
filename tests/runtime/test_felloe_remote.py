"""Workers, each a process or a server of the test's own on loopback."""

import contextlib
import gc
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import felloe
from felloe import errors

grpc = pytest.importorskip("grpc")
trustme = pytest.importorskip("trustme")
from felloe import _wire, _worker  # noqa: E402

pytestmark = [
    pytest.mark.skipif(felloe.build_info()["backend"] != "cpu", reason="workers are the same in every build"),
    pytest.mark.skipif(
        "tsan" in os.environ.get("LD_PRELOAD", ""), reason="ThreadSanitizer cannot follow gRPC"
    ),
]

TOKEN = "a-token-for-these-tests"
SERVE = [sys.executable, "-m", "felloe", "serve"]
FIRST, SECOND = (f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (0, 1))
FIRST_1 = FIRST[:-1] + "1"


@contextlib.contextmanager
def worker_process(*options):
    """Gives the process and its address."""
    environment = {**os.environ, "FELLOE_TOKEN": TOKEN, "FELLOE_NUM_THREADS": "1"}
    command = [*SERVE, "--listen=127.0.0.1:0", *options]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture(scope="module")
def target():
    with worker_process("--cpu-devices=2") as (_, first), worker_process() as (_, second):
        yield f"local,{first},{second}"


@pytest.fixture
def workers(target):
    with felloe.Context(target, token=TOKEN) as context:
        yield context


@pytest.fixture
def own_worker():
    """The address of a worker in this process, where its tensors can be counted."""
    gc.collect()
    worker = _worker.Worker(_worker.Settings("127.0.0.1:0", TOKEN, client_timeout=4))
    yield worker.address
    worker.stop()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def test_a_target_adds_its_workers_devices(workers):
    remote = [device for device in felloe.devices() if "worker" in device and device.type == "CPU"]
    assert remote == [FIRST, FIRST_1, SECOND] and all(device.memory_bytes > 0 for device in remote)
    with pytest.raises(errors.InvalidArgumentError, match=f"the workers' devices are {FIRST}"):
        felloe.ones(1, device=FIRST.replace("task:0", "task:2"))
    with felloe.Context(), pytest.raises(errors.InvalidArgumentError, match="use the context whose target"):
        felloe.ones(1, device=FIRST)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (2100, 1300)], ids=str)
def test_tensors_travel_whole(workers, dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 3, shape), dtype)
    x = felloe.tensor(array).T.to(FIRST).T
    for device in (FIRST_1, SECOND):
        x = x.to(device)
        assert x.device == device
    np.testing.assert_array_equal(x.numpy(), array, strict=True)


def test_ops_run_where_their_tensors_are(workers, tmp_path):
    def compute(device):
        x = felloe.random.normal(3, (70, 4), device=device)
        y = felloe.softmax(felloe.concat([x[::2], felloe.ones_like(x)]) @ x.T, 0)
        return felloe.sort(felloe.where(y > 0.001, y**2, 0)[[1, 5]])

    result = compute(SECOND)
    assert result.device == SECOND and result.tolist() == compute("cpu").tolist()
    assert repr(result).split("shape")[0] == repr(compute("cpu")).split("shape")[0]
    assert pickle.loads(pickle.dumps(result)).tolist() == np.from_dlpack(result, device="cpu").tolist()
    with pytest.raises(errors.InvalidArgumentError, match="different devices"):
        result + compute(FIRST)
    with pytest.raises(errors.FailedPreconditionError, match="move the tensor to 'cpu' first"):
        result.__dlpack__()


def test_a_failure_on_the_worker_travels_with_its_tensor(workers):
    x = felloe.arange(3, device=FIRST)
    derived = felloe.take(x, [7]) + 1
    for use in (derived.wait, derived.item, lambda: derived.to(SECOND)):
        with pytest.raises(errors.OutOfRangeError, match=r"on the worker at 127.*take: index 7"):
            use()
    with pytest.raises(MemoryError):
        felloe.ones(2**55, device=FIRST).wait()
    assert (x + 1).tolist() == [1, 2, 3]


def test_tapes_and_graphs_span_workers(workers):
    halved = felloe.custom_gradient(lambda x: (x, lambda g: g / 2))

    def slope(x):
        with felloe.GradientTape() as tape:
            tape.watch(x)
            y = halved(x.to(FIRST))
            cube = felloe.while_loop(lambda i, z: i < 2, lambda i, z: (i + 1, z * y), (0, y))[1]
            total = felloe.sum(cube.to(SECOND) * 4)
        return tape.gradient(total, x)

    x, traced = felloe.tensor([1.0, 2.0]), felloe.function(slope)
    for f in (slope, traced):
        assert (f(x).tolist(), f(x).device) == ([6, 24], x.device)
    loaded = felloe.Graph.from_bytes(traced.graph(felloe.Input("float64", (None,))).to_bytes(), SECOND)
    assert (loaded([1.0, 2.0, 3.0]).tolist(), loaded([1.0]).device) == ([6, 24, 54], SECOND)


def test_a_parallel_device_spans_workers(workers):
    parallel = felloe.ParallelDevice([FIRST, SECOND, "cpu:0"])
    squares = parallel.run(lambda part: felloe.sum(part * part), parallel.pack([[1, 2], [3, 4], [5, 6]]))
    totals = parallel.all_reduce_sum(squares + 1).unpack()
    assert [(total.item(), total.device) for total in totals] == [(94, device) for device in parallel.devices]


def test_threads_share_a_connection_and_tensors_outlive_their_context(target):
    with felloe.Context(target, token=TOKEN):
        x = felloe.arange(5, device=FIRST)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: felloe.sum(x * n).item(), range(200))) == list(range(0, 2000, 10))


def test_the_digits_example_trains_on_two_workers(target):
    example = Path(__file__).parents[2] / "runtime/examples/train_digits.py"
    output = subprocess.check_output(
        [sys.executable, example, "--workers", target], env={**os.environ, "FELLOE_TOKEN": TOKEN}, text=True
    )
    assert float(output.split()[-1]) >= 0.95


def test_a_client_needs_the_token(target, monkeypatch):
    monkeypatch.delenv("FELLOE_TOKEN", raising=False)
    with pytest.raises(errors.UnauthenticatedError, match="pass token="):
        felloe.Context(target)
    with pytest.raises(errors.UnauthenticatedError, match="refused the token"):
        felloe.Context(target, token=TOKEN + "?")


def test_tls(tmp_path):
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1")
    for name, pem in [
        ("roots", authority.cert_pem),
        ("other", trustme.CA().cert_pem),
        ("certificate", identity.cert_chain_pems[0]),
        ("key", identity.private_key_pem),
    ]:
        pem.write_to_path(tmp_path / name)
    (tmp_path / "token").write_text(TOKEN[::-1] + "\n")
    options = [
        f"--tls-certificate={tmp_path}/certificate",
        f"--tls-key={tmp_path}/key",
        f"--token-file={tmp_path}/token",
    ]
    with worker_process(*options) as (process, address):
        with felloe.Context(address, token=TOKEN[::-1], tls_roots=tmp_path / "roots"):
            assert (felloe.ones(1, device=FIRST) + 1).item() == 2
        for roots in (None, tmp_path / "other"):
            with pytest.raises(errors.UnavailableError, match=address):
                felloe.Context(address, token=TOKEN[::-1], tls_roots=roots)
        process.terminate()
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"token": ""}, "needs a token"),
        ({"token": "short"}, "needs a token"),
        ({"address": "0.0.0.0:0"}, "not a loopback address, so it needs --tls-certificate"),
        ({"address": "[::]:0"}, "not a loopback address"),
        ({"address": "2222"}, "must be HOST:PORT"),
        ({"certificate": Path("alone.pem")}, "needs both"),
    ],
)
def test_a_worker_refuses_unsafe_settings_before_it_listens(settings, message, monkeypatch):
    monkeypatch.setattr(grpc, "server", lambda *_, **__: pytest.fail("a server was made"))
    with pytest.raises(errors.InvalidArgumentError, match=message):
        _worker.Worker(_worker.Settings(**{"address": "127.0.0.1:0", "token": TOKEN, **settings}))


def test_a_port_in_use_is_an_error(own_worker):
    result = subprocess.run(
        [*SERVE, "--listen", own_worker],
        env={**os.environ, "FELLOE_TOKEN": TOKEN},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1 and f"felloe serve: cannot listen on {own_worker}" in result.stderr


@pytest.mark.parametrize("listens", [False, True])
def test_a_worker_that_is_not_there_is_unavailable(listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(errors.UnavailableError, match=re.escape(address)):
            felloe.Context(address, token=TOKEN, timeout=1)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_worker_is_unavailable(ending):
    with worker_process() as (process, address), felloe.Context(address, token=TOKEN, timeout=4):
        x = felloe.ones(3, device=FIRST).wait()
        process.send_signal(ending)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        with ThreadPoolExecutor(1) as thread:
            reading = thread.submit(x.tolist)
            try:
                assert isinstance(reading.exception(timeout=15), errors.UnavailableError)
            finally:
                process.kill()
        with pytest.raises(errors.UnavailableError, match=re.escape(address)):
            x + 1
        assert (felloe.ones(1) + 1).item() == 2


def test_tensors_stay_on_the_worker_until_they_are_dropped(own_worker):
    with felloe.Context(own_worker, token=TOKEN):
        before = felloe.live_tensor_count()
        x = felloe.tensor([1.0], device=FIRST)
        for _ in range(100):
            x = x + 1
        assert x.item() == 101
        # The client's handle, and the worker's tensor.
        assert eventually(lambda: felloe.live_tensor_count() == before + 2)
        x = None
        assert eventually(lambda: felloe.live_tensor_count() == before)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_clients_tensors_are_freed(own_worker, ending):
    script = f"""if True:
        import felloe
        with felloe.Context({own_worker!r}, token={TOKEN!r}):
            kept = [felloe.tensor([1.0], device={FIRST!r}).wait() for _ in range(5)]
            input("ready\\n")
    """
    before = felloe.live_tensor_count()
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        try:
            assert client.stdout.readline() == b"ready\n" and felloe.live_tensor_count() == before + 5
            client.send_signal(ending)
            assert eventually(lambda: felloe.live_tensor_count() == before)
        finally:
            client.kill()


@pytest.mark.parametrize(
    ("message", "token", "code"),
    [
        (b"", None, "UNAUTHENTICATED"),
        (b"not a message", TOKEN, "INVALID_ARGUMENT"),
        (_wire.pack(b'[["dance", 1]]'), TOKEN, "INVALID_ARGUMENT"),
        (_wire.pack(b'[["execute", 2, 0, "exp", [1], []]]'), TOKEN, "INVALID_ARGUMENT"),
        (_wire.pack(b"[]", bytes(_wire.MAX_MESSAGE_BYTES)), TOKEN, "RESOURCE_EXHAUSTED"),
    ],
    ids=["no token", "not JSON", "unknown command", "unknown tensor", "too large"],
)
def test_a_bad_message_ends_only_its_own_session(own_worker, message, token, code):
    with felloe.Context(own_worker, token=TOKEN):
        x = felloe.ones(1, device=FIRST)
        with grpc.insecure_channel(own_worker, [("grpc.enable_http_proxy", 0)]) as channel:
            session = channel.stream_stream(f"/{_wire.SERVICE}/{_wire.METHOD}")
            call = session(iter([message]), metadata=[("authorization", f"Bearer {token}")] if token else [])
            with pytest.raises(grpc.RpcError):
                list(call)
        assert call.code().name == code and x.item() == 1
