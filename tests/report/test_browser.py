"""The page as a reader meets it, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.rigs.results import HOSTILE, full_profile
from tuner.export.picks import command_of
from tuner.export.shell import shell_command
from tuner.report.page import html_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a file. Any dialog, error or other request fails the test."""
    surprises, pages = [], []

    def open_page(html, **options):
        path = Path("report.html").absolute()
        path.write_text(html)
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], **options)
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda what: surprises.append(what))
        page.on("request", lambda sent: sent.url == path.as_uri() or surprises.append(sent))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not surprises


def shown_command(page):
    return page.locator(".pick:visible code").inner_text()


def test_choosing_a_point_shows_its_command_and_the_button_copies_it(visit):
    profile = full_profile()
    commands = [shell_command(command_of(profile, point)) for point in profile.pareto]
    page = visit(html_report(profile))
    assert len(set(commands)) >= 3
    assert shown_command(page) == shell_command(profile.recommended)

    page.locator(f'svg.choice[data-point="{len(commands)}"] text').click()
    assert shown_command(page) == commands[-1]
    assert "not the recommended point" in page.locator(".pick:visible").inner_text()
    page.locator(".pick:visible .copy").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == commands[-1]

    page.locator("[name=point]:checked").press("ArrowUp")
    assert shown_command(page) == commands[-2]


def test_without_scripts_every_points_command_is_shown(visit):
    page = visit(html_report(full_profile()), java_script_enabled=False)
    assert page.locator(".pick:visible").count() == len(full_profile().pareto)


def test_a_phone_needs_no_sideways_scroll_and_follows_the_theme(visit):
    page = visit(html_report(full_profile()), viewport={"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        assert (int(red) > 128) == is_light


def test_a_hostile_model_name_is_text_in_the_terminal_and_on_the_page(
    visit, fake, spectune, one_trial_space
):
    model = fake.model.rename(fake.model.with_name(HOSTILE))
    tuned = spectune(model, "--workload", fake.workload, "--space", one_trial_space)
    assert (tuned.status, HOSTILE in tuned.out, HOSTILE in tuned.err) == (0, True, True)
    page = visit(spectune("report", "--to", "html").out)
    assert page.locator(".model").inner_text() == HOSTILE
    assert HOSTILE in page.title()
    assert page.locator("header pre").inner_text() in tuned.out.splitlines()
    assert page.locator("img").count() == 0
