"""The Worker in deploy/cloudflare, spoken to over HTTP."""

import asyncio
import hashlib
import random
import subprocess

import httpx
import pytest

from tests.hosted.cloudflare_standin import WORKER, CloudflareStandIn, need_worker_package
from tests.support.processes import eventually
from tests.support.tools import need_program

pytestmark = [pytest.mark.hosted, pytest.mark.anyio]


@pytest.fixture
def cloud():
    with CloudflareStandIn() as cloud:
        yield cloud


@pytest.fixture
async def http(cloud):
    headers = {"Authorization": f"Bearer {cloud.key}"}
    async with httpx.AsyncClient(base_url=cloud.url, headers=headers, timeout=60) as client:
        yield client


async def put(http, name="a", lifetime=600):
    return outcome(await http.put(f"/sandboxes/{name}?lifetime={lifetime}"))


async def patch(http, lifetime=600):
    return outcome(await http.patch(f"/sandboxes/a?lifetime={lifetime}"))


async def run(http, script, stdin=b"", name="a"):
    headers = {"X-Script-Bytes": str(len(script.encode()))}
    answer = await http.post(f"/sandboxes/{name}/exec", headers=headers, content=script.encode() + stdin)
    return answer.text if answer.status_code == 200 else outcome(answer)


def outcome(answer):
    if answer.is_success:
        return answer.status_code
    assert answer.json().keys() == {"code", "message"}
    return answer.status_code, answer.json()["code"]


async def test_types():
    command = [need_program("node"), need_worker_package("typescript/bin/tsc"), "--project", WORKER]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_every_route_needs_the_token(cloud, http):
    assert (await http.get("/")).json() == {"runjournal": 1}
    routes = [("GET", "/"), ("POST", "/sandboxes/a/exec")]
    routes += [(method, "/sandboxes/a?lifetime=60") for method in ("PUT", "PATCH", "DELETE")]
    del http.headers["Authorization"]
    for given in (None, cloud.key, f"Bearer {cloud.key}0", f"Bearer {cloud.key[:-1]}"):
        for route in routes:
            answer = await http.request(*route, headers={"Authorization": given} if given else {})
            assert outcome(answer) == (401, "unauthorized")
    assert cloud.boxes() == []


@pytest.mark.parametrize("secret", [None, ""])
async def test_without_a_secret_it_refuses_all(cloud, http, secret):
    cloud.secret = secret
    cloud.do(cloud.redeploy())
    for given in ("Bearer", "Bearer undefined", f"Bearer {cloud.key}"):
        assert outcome(await http.get("/", headers={"Authorization": given})) == (401, "unauthorized")


async def test_put_and_delete_are_repeatable(cloud, http):
    assert await asyncio.gather(put(http), put(http), put(http)) == [204] * 3
    assert await run(http, "echo kept >file; echo $PWD $HOME") == "/workspace /root\n"
    assert await put(http, lifetime=900) == 204
    assert await run(http, "cat file") == "kept\n"
    [box] = cloud.boxes()
    assert (box.id, box.labels) == ("a", {"runjournal": "a"})
    assert box.ends_at == pytest.approx(cloud.now() + 900, abs=30)
    for _ in range(2):
        assert outcome(await http.delete("/sandboxes/a")) == 204
        assert cloud.boxes() == cloud.stored() == []
    assert await put(http) == 204
    assert await run(http, "ls") == ""


async def test_only_put_starts_a_container(cloud, http):
    assert await run(http, ":") == await patch(http) == (410, "gone")
    await put(http)
    cloud.do(cloud.lose(*cloud.boxes()))
    assert await run(http, ":") == await patch(http) == (410, "gone")
    cloud.advance(61)
    assert cloud.boxes() == cloud.stored() == []


async def test_a_broken_link_is_not_a_lost_sandbox(cloud, http):
    await put(http)
    cloud.unlink(*cloud.boxes())
    assert await run(http, "echo here") == (503, "unavailable")
    assert await run(http, "echo here") == "here\n"
    cloud.unlink(*cloud.boxes())
    assert [outcome(await http.delete("/sandboxes/a")) for _ in range(2)] == [(503, "unavailable"), 204]
    assert cloud.boxes() == []


async def test_quota(cloud, http):
    cloud.quota = 1
    assert [await put(http, name) for name in "aba"] == [204, (429, "quota"), 204]
    await http.delete("/sandboxes/a")
    assert await put(http, "b") == 204


@pytest.mark.parametrize("image", ["missing", "exits", "no shell"])
async def test_a_bad_image_leaves_nothing(cloud, http, image):
    cloud.image = image
    assert await put(http) == (422, "image")
    assert cloud.boxes() == cloud.stored() == []


async def test_large_scripts_input_and_output(http):
    await put(http)
    data = random.Random(0).randbytes(8 << 20)
    assert (await run(http, f"# {'é' * 50_000}\nsha256sum", data)).split()[0] == hashlib.sha256(
        data
    ).hexdigest()
    assert await run(http, "cat", b"x" * (8 << 20)) == "x" * (8 << 20)
    assert await run(http, "echo unread; echo noise >&2; exit 3", data) == "unread\n"
    assert await run(http, "cat") == ""


async def test_commands_run_at_once_and_may_detach(http):
    await put(http)
    meet = "touch {0}; until [ $(ls | wc -l) = 20 ]; do sleep 0.1; done; echo {0}"
    assert await asyncio.gather(*(run(http, meet.format(n)) for n in range(20))) == [
        f"{n}\n" for n in range(20)
    ]
    pid = await run(http, "setsid sleep 600 >/dev/null 2>&1 & echo $!")
    assert await run(http, f"kill -0 {pid.strip()} && echo lives") == "lives\n"


async def test_a_real_alarm_ends_it_even_after_a_deploy(cloud, http):
    await put(http, lifetime=2)
    [box] = cloud.boxes()
    cloud.do(cloud.redeploy())
    await eventually(lambda: not cloud.boxes() and not cloud.stored())
    assert box.ends_at <= cloud.now() < box.ends_at + 5
    assert await run(http, ":") == (410, "gone")


async def test_it_lives_unattended_to_its_deadline(cloud, http):
    await put(http, lifetime=60)
    assert await patch(http, 3600) == 204
    cloud.advance(1800)
    cloud.do(cloud.redeploy())
    cloud.advance(1740)
    assert len(cloud.boxes()) == 1
    cloud.advance(61)
    assert cloud.boxes() == cloud.stored() == []


async def test_patch_can_bring_the_deadline_nearer(cloud, http):
    await put(http, lifetime=24 * 3600)
    await patch(http, 20)
    cloud.advance(21)
    assert cloud.boxes() == []


async def test_bad_input(cloud, http):
    for name in ("A", "a_b", "a" * 64, "", "a%2Fb"):
        assert await put(http, name) == (400, "invalid")
    for lifetime in ("", "0", "-1", "soon", "Infinity", "86401"):
        assert await put(http, lifetime=lifetime) == await patch(http, lifetime) == (400, "invalid")
    for route in (
        ("GET", "/sandboxes/a"),
        ("POST", "/sandboxes/a"),
        ("PUT", "/sandboxes/a/exec"),
        ("PUT", "/"),
    ):
        assert outcome(await http.request(*route)) == (404, "route")
    assert cloud.boxes() == cloud.stored() == []
    assert await put(http, "a" * 63) == await put(http) == 204
    scripts = [("", b":"), ("-1", b":"), ("2", b":"), ("1", b"\0"), ("1", b"\xff"), ("131072", b":" * 131072)]
    for count, body in scripts:
        answer = await http.post("/sandboxes/a/exec", headers={"X-Script-Bytes": count}, content=body)
        assert outcome(answer) == (400, "invalid")
