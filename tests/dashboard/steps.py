"""What a user does in the browser, and what a worker does behind it."""

from playwright.sync_api import expect

from hiptune.model.result import Timing, Trial
from hiptune.model.task import Report
from tests.service.bare import answer

TIMING = Timing(median_us=200, min_us=199, max_us=201, samples=9, default_us=300, tflops=1, gbytes_per_s=1)


def go(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def without_charts(page):
    """Loading Plotly costs more than the rest of a test. This needs ERR_FAILED among the visit's `refusals`."""
    page.route("**/plotly.min.js", lambda route: route.abort())


def problem_form(page):
    return page.locator("form", has=page.get_by_label("Operation"))


def tile(page, name):
    return page.locator(".figures div", has_text=name).locator("dd")


def queue(service, **fields):
    return service.http.post("/tune?wait=0", json={"op": "transform", "k": 4} | fields).raise_for_status().json()["id"]


def trial(result, stages, **outcome):
    origin = {name: getattr(result, name) for name in ("template", "template_sha256", "compiler")}
    return Trial(config=result.config | {"stages": stages}, **{"outcome": "ok"} | outcome, **origin)


def finish(service, claim, worker, stages=(), **changes):
    """End a claimed job with a result, after one trial for each of `stages`."""
    won = answer(claim.task.problem.model_dump(mode="json"), device=worker.device, **{"timing": TIMING} | changes)
    trials = [trial(won.result, each, time_us=200 + each) for each in stages]
    service.dispatcher.report(claim.lease, Report(answer=won, promote=True, trials=trials))
    return won.result
