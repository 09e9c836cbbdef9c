"""Daytona's stand-in enforces each trap, as seen through the bare SDK."""

import base64

import pytest
from daytona import AsyncDaytona, DaytonaConfig, v2

from tests.hosted.daytona_standin import HOME, DaytonaStandIn

pytestmark = [pytest.mark.hosted, pytest.mark.anyio]


@pytest.fixture
def standin(home, monkeypatch):
    with DaytonaStandIn() as standin:
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
async def api(standin):
    async with AsyncDaytona() as client:
        yield client.v2


@pytest.fixture
async def box(api):
    return await api.create(persistent=True)


async def refused(call, kind, code=None):
    with pytest.raises(kind) as caught:
        await call
    assert code in (None, caught.value.code)
    return caught.value


async def test_a_create_is_checked(standin, api):
    async with AsyncDaytona(DaytonaConfig(api_key="wrong")) as stranger:
        await refused(stranger.v2.create(), v2.AuthenticationError)
    await refused(api.create("unknown"), v2.ImageNotFoundError)
    await refused(api.create_from_snapshot("unknown"), v2.SnapshotNotFoundError)
    for options in (
        {"name": "a/b"},
        {"env": {"DAYTONA_API_KEY": "x"}},
        {"labels": {"a": "x" * 513}},
        {"resources": v2.Resources(memory_mib=256)},
        {"lifecycle_policy": {"timeout_seconds": 86_401}},
    ):
        await refused(api.create(**options), v2.BadRequestError)
    standin.quota = 1
    await api.create_from_snapshot("my-template")
    error = await refused(api.create(), v2.LimitExceededError)
    assert (error.status_code, error.limit, error.max) == (429, "max_concurrent_vms", 1)


async def test_a_name_gives_one_sandbox_until_it_is_deleted(standin, api):
    standin.fail("POST /sandboxes$", 500, done=True)
    await refused(api.create(name="a"), v2.InternalServerError)
    box = await api.create(name="a")
    assert [each.id for each in standin.boxes()] == [box.id]
    await refused(api.create("my-template", name="a"), v2.ConflictError)
    await box.delete()
    assert (await api.create(name="a")).id != box.id


async def test_a_create_returns_before_the_start(standin, api):
    standin.boot_seconds = 100
    box = await api.create(wait_seconds=1)
    assert box.state == "starting"
    await refused(box.exec("true"), v2.SandboxNotRunningError)
    standin.advance(100)
    await box.wait()
    assert (await box.exec("pwd")).stdout == f"{HOME}\n"


async def test_a_list_is_stale_and_in_pages(standin, api):
    standin.search_lag = 60
    made = [await api.create(labels={"run": run}) for run in "aab"]
    assert not (await api.list()).items
    standin.advance(60)
    await made[0].delete()
    found = [(each.id, each.state) async for each in api.search_iter(labels={"run": "a"}, limit=1)]
    assert found == [(made[1].id, "started"), (made[0].id, "started")]


async def test_the_timeout_ends_a_busy_sandbox(standin, api, box):
    brief, process = await api.create(), await box.process.start("echo up; cat", stdin="open")
    standin.advance(200)
    await box.reset_idle_timer()
    events = process.stream_logs()
    await anext(events)
    standin.advance(101)
    await refused(anext(events), v2.ConnectionError)
    assert [(await api.get(each.id)).state for each in (box, brief)] == ["paused", "destroyed"]
    assert standin.boxes()[0].machine.frozen
    await refused(box.exec("true"), v2.SandboxNotRunningError)
    await box.resume()
    await refused(box.resume(), v2.ConflictError)
    assert standin.boxes()[0].ends_at == pytest.approx(standin.now() + 300, abs=20)
    await refused(box.update_lifecycle_policy(timeout_seconds=86_401), v2.BadRequestError)
    await box.update_lifecycle_policy(timeout_seconds=86_400)
    standin.advance(86_000)
    await process.close_stdin()
    assert (await process.wait()).exit_code == 0


async def test_an_idle_sandbox_pauses_and_a_request_wakes_it(standin, box):
    await box.update_lifecycle_policy(idle_expiry_seconds=1, on_idle_timeout="pause", wake_on_request=True)
    standin.advance(30)
    assert standin.boxes()[0].state == "running"
    standin.advance(31)
    assert standin.boxes()[0].state == "paused"
    assert (await box.exec("true")).exit_code == 0


@pytest.mark.parametrize("verbs", ["stop start", "pause start", "restart"])
async def test_a_start_keeps_only_the_disk(box, verbs):
    await box.fs.write_bytes(f"{HOME}/a/b", b"\xff\r\n\r\n")
    process = await box.process.start("sleep 100")
    for verb in verbs.split():
        await getattr(box, verb)()
    assert (await process.wait()).reason == "lost"
    assert await box.fs.read_bytes(f"{HOME}/a/b") == b"\xff\r\n\r\n"


async def test_a_sandbox_that_is_gone(standin, api):
    box = await api.create()
    await refused(box.pause(), v2.ConflictError)
    standin.do(standin.lose(standin.boxes()[0]))
    await refused(box.wait(), v2.SandboxTerminalStateError)
    await box.delete()
    await refused(box.exec("true"), v2.NotFoundError)
    await refused((await api.get(box.id)).exec("true"), v2.ConflictError, "CONFLICT")
    await refused(box.update_lifecycle_policy(timeout_seconds=5), v2.ConflictError)
    standin.advance(standin.deleted_seconds)
    await refused(api.get(box.id), v2.NotFoundError)
    await refused(box.delete(), v2.NotFoundError)


async def test_text_is_mangled_and_a_cut_stream_resumes(standin, box):
    process = await box.process.start(r"printf 'a\377'; read; printf 'b\303'", stdin="open")
    events = process.stream_logs()
    first = await anext(events)
    standin.cut_streams()
    await refused(anext(events), v2.ConnectionError)
    await process.write_stdin(b"\n")
    await process.wait()
    state, log, eof = [each async for each in process.stream_logs(cursor=first.cursor, encoding="base64")]
    assert (state.type, base64.b64decode(log.frame.data), eof.type) == ("state", b"b\xc3", "eof")
    assert "".join(frame.data for frame in (await process.logs()).items) == "a\ufffdb"


async def test_logs_are_evicted_and_records_expire(standin, box):
    await box.update_lifecycle_policy(timeout_seconds=3600)
    process = await box.process.start("head -c 9M /dev/zero")
    await process.wait()
    await refused(process.logs(), v2.CursorExpiredError)
    events = [each async for each in process.stream_logs(encoding="base64")]
    assert events[0].type == "warning"
    assert 7 << 20 < sum(len(base64.b64decode(it.frame.data)) for it in events if it.type == "log") <= 8 << 20
    standin.advance(600)
    await refused(process.wait(), v2.ProcessNotFoundError)


async def test_a_start_and_its_stdin_are_checked(standin, box):
    await refused(box.process.start(argv=["missing"]), v2.ProcessStartFailedError)
    await refused(box.process.start("true", cwd="/missing"), v2.ProcessStartFailedError)
    await refused(box.process.start("#" * (128 << 10)), v2.ProcessStartFailedError)
    process = await box.process.start("wc -c; sleep 100", name="a", stdin="open")
    await refused(box.process.start("true", name="a"), v2.NameConflictError)
    await refused(process.write_stdin(bytes(2 << 20)), v2.PayloadTooLargeError)
    await process.write_stdin(bytes(1 << 20))
    await process.close_stdin()
    await refused(process.write_stdin("x"), v2.StdinClosedError)
    assert (await anext(process.stream_logs())).frame.data == "1048576\n"
    await box.process.connect("a").delete()
    await refused(process.get(), v2.ProcessNotFoundError)
    standin.fail("/processes", 429)
    assert (await refused(box.exec("true"), v2.RateLimitError, "RATE_LIMITED")).retry_after_seconds == 1


async def test_a_kill_reaches_what_detached(standin, box):
    result = await box.exec("setsid env -i sleep 987 >/dev/null 2>&1 &", tag="a")
    assert await box.process.kill_all(tag="a") == [result.process_id]
    await refused(box.process.connect(result.process_id).kill(), v2.ProcessTerminalError)
    stubborn = await box.process.start("trap '' TERM; echo up; sleep 100")
    await anext(stubborn.stream_logs())
    await stubborn.kill(escalate_after=0.1)
    assert (await stubborn.wait()).signal == "KILL"
    assert (await box.exec("sleep 100", execution_timeout=0.1)).reason == "timed_out"
