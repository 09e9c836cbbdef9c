"""Starting, answering, steering and stopping runs, and finding them again."""

import pytest

from tests.console.browser import NARROW
from tests.support.processes import Gate
from tests.support.puppets import tools_run

STATUS = ".run-header .status"
TITLES = ".entry .title"


def test_approve_deny_and_answer(console, page):
    console(prompt="ask build\nask wipe\u202e\u3164\nquestion Which?")
    page.shows(".approval pre", "do build")
    page.shows(".sidebar h2", "Waiting for you")
    assert page.js("document.title").startswith("(1) ")
    page.click("Approve")
    page.shows(".approval pre", "do wipe\\u{202e}\\u{3164}")
    page.fill("Reason for denying", "Keep it")
    page.click("Deny")
    page.click("Blue")
    page.click("Answer")
    page.shows(STATUS, "completed")
    page.shows(".decision", "Approved build", "Denied tool: Keep it", "Answered Which?: Blue")
    page.shows(".attention, .approval")
    # The reason reaches this agent as its next prompt, which it says back.
    page.shows(".text", "Blue", "Keep it")
    assert tools_run() == ["build"]


def test_start_steer_and_follow_up_by_keyboard(console, page):
    server, gate = console(), Gate()
    page.has("text=No runs yet")
    page.press("n")
    page.on("textarea:focus", "fill", "gate gate")
    page.press("Enter")
    page.shows(STATUS, "running")
    page.has("textarea:focus")
    page.press("Escape")
    page.press("m")
    page.on("textarea:focus", "fill", "Also this")
    page.press("Enter")
    page.shows(".user", "gate gate", "Also this")
    gate.open()
    page.shows(STATUS, "completed")
    page.fill("Message", "And then")
    page.do("reload")
    page.on("textarea", "press", "Enter")
    page.shows(".prompt, .text", "And then", "And then")
    page.shows(TITLES, "And then", "gate gate")
    assert len({run["thread_id"] for run in server.http.get("/runs").json()["runs"]}) == 1
    page.press("Escape")
    page.press("j")
    page.shows(".prompt", "gate gate")
    page.click("Threads")
    page.shows(".entry .about > :last-child", "2 runs")


def test_stop_on_a_phone(console, page):
    page.do("setViewportSize", NARROW["viewport"])
    server = console(prompt=f"say {'wide' * 100}\ngate never")
    page.has(".text")
    assert page.js("document.documentElement.scrollWidth <= innerWidth")
    page.click("Stop")
    page.click("Stop the run")
    page.shows(STATUS, "cancelled")
    assert server.http.get("/runs/r").json()["status"] == "cancelled"
    page.click("All runs", "link")
    page.has(".entry .cancelled")


def test_the_list_is_live_and_pages_and_filters(console, page):
    gate = Gate()
    script = f'read -r word; if [ "$word" = slow ]; then {gate.sh}; echo Why >&2; exit 4; fi'
    server = console(script)
    for n, prompt in enumerate(["slow", *["quick"] * 51]):
        server.http.post("/runs", json={"prompt": prompt, "id": f"a/{n}"})
    page.has(".entry[href$='51']")
    page.do("reload")
    page.fill("Search", "slow")
    page.has("text=Nothing matches")
    page.click("Load older runs")
    page.shows(".entry .status", "running")
    gate.open()
    page.shows(".entry .status", "failed")
    page.fill("Search", "")
    page.on("[aria-label=Status]", "selectOption", "failed")
    page.shows(TITLES, "slow")
    page.on(".entry", "click")
    page.has(".failure >> text=Why")


def lose_next_post(page, *, delivered):
    page.js(f"""(() => {{
      const real = fetch;
      window.fetch = async (url, options) => {{
        if (options.method !== "POST") return real(url, options);
        window.fetch = real;
        if ({int(delivered)}) await real(url, options);
        throw Error();
      }};
    }})()""")


def titles(server):
    return [run["title"] for run in server.http.get("/runs").json()["runs"]]


def test_a_start_whose_answer_was_lost_is_not_repeated_after_a_reload(console, page):
    server = console("cat")
    page.fill("Prompt", "Hello")
    lose_next_post(page, delivered=True)
    page.click("Start")
    page.has(".problem")
    page.do("reload")
    page.click("Start")
    page.has(".ending")
    assert titles(server) == ["Hello"]


@pytest.mark.parametrize("delivered", [True, False])
def test_a_message_becomes_a_follow_up_only_if_it_never_arrived(console, page, delivered):
    gate = Gate()
    server = console(prompt="gate gate")
    page.shows(STATUS, "running")
    page.fill("Message", "Also this")
    lose_next_post(page, delivered=delivered)
    page.click("Send")
    page.has(".problem")
    gate.open()
    page.has(".ending")
    page.click("Follow up")
    page.has("textarea:placeholder-shown")
    assert titles(server) == ["Also this"] * (not delivered) + ["gate gate"]


def test_a_card_that_has_just_moved_cannot_be_approved(console, page):
    console(prompt="ask safe wipe")
    page.shows(".approval pre", "do safe", "do wipe")
    page.has(".approval .primary:enabled")
    still_off = page.js("""new Promise((resolve) => {
      const buttons = () => document.querySelectorAll(".approval .primary");
      const look = () => buttons().length === 1 && resolve(buttons()[0].disabled);
      new MutationObserver(look).observe(document.body, { childList: true, subtree: true });
      buttons()[0].click();
    })""")
    assert still_off is True
    page.click("Deny")
    page.shows(STATUS, "completed")
    assert tools_run() == ["safe"]


def test_the_buttons_of_a_long_approval_are_in_view(console, page):
    console(prompt="ask " + "x" * 9000)
    page.has(".approval .primary")
    bottom = "document.querySelector('%s').getBoundingClientRect().bottom"
    assert page.js(f"{bottom % '.approval .primary'} <= {bottom % '.approvals'}")
