"""The dashboard while things change behind it: jobs move on, workers come and go, and the service is away."""

import re
import signal

from playwright.sync_api import expect

from hiptune.model.task import Progress, Report
from hiptune.service.jobs.dispatch import dismiss
from tests.dashboard.steps import TIMING, finish, go, problem_form, queue, tile
from tests.service.bare import AMD, NVIDIA


def test_devices_and_forms_follow_workers_that_join_take_jobs_and_leave(bare, visit):
    page = visit(bare.http)
    expect(page.get_by_role("alert")).to_contain_text("No worker is alive")
    bare.join(NVIDIA)
    expect(page.get_by_role("alert")).to_have_count(0)
    second = AMD.model_copy(update={"id": "second"})
    bare.join(AMD, second)
    device = problem_form(page).get_by_label("Device")
    expect(device.locator("option")).to_have_count(2)
    expect(device).to_have_value(NVIDIA.device.key)
    device.select_option(AMD.device.key)
    page.get_by_role("button", name="Tune").click()
    expect(page.get_by_text("MI300X (304 units) · submitted")).to_be_visible()

    go(page, "Devices")
    amd, nvidia = (page.locator("section", has_text=worker.device.key) for worker in (AMD, NVIDIA))
    bare.dispatcher.heartbeat(bare.dispatcher.claim(second).lease, Progress(trials=7), [])
    expect(amd.locator("tbody tr")).to_have_text(["amdIdle", "secondgemm 256×256×256fp327 trials"])
    expect(nvidia.locator("tbody tr")).to_have_text(["nvidiaIdle"])
    dismiss(bare.database, second)
    expect(amd.locator("tbody tr")).to_have_text(["amdIdle"])
    bare.dispatcher.claim(AMD)
    amd.get_by_role("link", name="gemm 256×256×256").click()
    dismiss(bare.database, AMD)
    expect(page.get_by_text("The job waits until one joins.")).to_be_visible()
    go(page, "Tune")
    expect(device.locator("option:checked")).to_contain_text("No worker: AMD")


def test_rows_of_misses_and_of_a_log_follow_their_jobs_to_the_end(bare, visit, tmp_path):
    bare.join(AMD, NVIDIA)
    bare.http.get("/best?op=transform&k=4&device=hip")
    page = visit(bare.http, "/#/misses", refusals=["ERR_UPLOAD_FILE_CHANGED"])
    page.get_by_role("button", name="Tune transform 1×4").click()
    expect(page.get_by_role("link", name="Queued")).to_be_focused()
    bare.http.get("/best?op=transform&k=4&device=cuda")
    go(page, "Misses")  # the tab of the page that is open
    expect(page.get_by_role("row", name="NVIDIA").get_by_role("button")).to_be_visible()
    claim, row = bare.dispatcher.claim(AMD), page.get_by_role("row", name="AMD")
    expect(row.get_by_role("link", name="Running")).to_be_visible()
    result = finish(bare, claim, AMD)
    expect(row.get_by_role("link", name="Tuned")).to_have_attribute("href", f"#/results/{result.id}")

    go(page, "Tune")
    log, chooser = tmp_path / "problems.csv", page.get_by_label("File", exact=True)
    log.write_text("op,k\ntransform,4\n")
    chooser.set_input_files(log)
    chooser.evaluate("input => input.files[0].size")  # as choosing it in the browser's own dialog does
    log.write_text("op,k\ntransform,4\ntransform,6\ntransform,5\n")
    page.locator("form", has=chooser).get_by_label("Device").select_option(AMD.device.key)
    page.get_by_role("button", name="Upload").click()
    expect(chooser).to_have_accessible_description(re.compile("has changed since it was chosen"))
    chooser.set_input_files(log)
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="Upload").click()
    outcomes = page.locator("[data-title=Outcome]")
    expect(outcomes).to_have_text(["Queued", "Queued", "Already tuned · Search again"])
    result = finish(bare, bare.dispatcher.claim(AMD), AMD)
    bare.dispatcher.report(bare.dispatcher.claim(AMD).lease, Report(answer=None, error="a.hip:1: error\n  int x\n  ^"))
    expect(outcomes.get_by_role("link", name="Tuned", exact=True)).to_have_attribute("href", f"#/results/{result.id}")
    outcomes.get_by_role("link", name="Failed").click()
    assert page.get_by_role("alert").inner_text() == "a.hip:1: error\n  int x\n  ^"


def test_a_second_click_where_cancel_was_cancels_no_other_job(bare, visit):
    bare.join(AMD)
    first, _, _ = (queue(bare, batch=batch) for batch in (1, 2, 3))
    running = bare.dispatcher.claim(AMD)
    page = visit(bare.http, "/#/jobs")
    cancel, last = (page.get_by_role("button", name=f"Cancel transform {batch}×4") for batch in (1, 2))
    places = cancel.bounding_box(), last.bounding_box()
    spot = places[0]["x"] + 5, places[0]["y"] + places[0]["height"] - 2
    deleted = []
    page.route("**/jobs/*?wait=0", lambda route: (deleted.append(route.request.url), route.continue_()))
    page.mouse.click(*spot)
    expect(page.get_by_text("Stopping…")).to_be_visible()
    bare.dispatcher.report(running.lease, Report(answer=None))
    bare.dispatcher.claim(AMD)
    queue(bare, batch=4)
    expect(page.locator("[data-title=State]")).to_have_text(["cancelled", "queued", "running"])
    assert last.bounding_box() == places[1]
    page.mouse.click(*spot)
    go(page, "Jobs")  # by then any request that the click made has been sent
    expect(page.locator("[data-title=State]")).to_have_text(["running", "queued", "queued", "cancelled"])
    assert deleted == [f"{bare.http.base_url}/jobs/{first}?wait=0"]


def test_an_outage_is_named_while_it_lasts_and_no_longer(bare, visit):
    bare.join(AMD)
    job = queue(bare)
    page = visit(bare.http, "/#/jobs", refusals=["ERR_FAILED", 502])
    cancel = page.get_by_role("button", name="Cancel")
    cancel.wait_for()
    page.route("**/*", lambda route: route.abort())
    cancel.click()
    expect(page.get_by_role("alert")).to_have_text(["The service cannot be reached."] * 2)
    page.unroute_all()
    expect(page.get_by_text("The service is back. Try again.")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert bare.service.job(job).state == "queued"

    page.route("**/*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    page.get_by_role("link", name="Results").click()
    expect(page.get_by_role("alert")).to_contain_text("a proxy answered 502")
    page.unroute_all()
    expect(page.get_by_text("Nothing is tuned yet")).to_be_visible()


def test_a_frozen_service_brings_a_warning_and_greys_what_it_last_said(server, visit):
    page = visit(server.http, "/#/devices")
    expect(page.get_by_role("cell", name="Idle")).to_be_visible()
    server.send_signal(signal.SIGSTOP)
    try:
        expect(page.get_by_role("alert")).to_contain_text("The service is not answering")
        expect(page.locator(".live")).to_have_css("filter", "grayscale(1)")
    finally:
        server.send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator(".live")).to_have_css("filter", "none")


def test_a_slow_request_to_tune_leaves_the_user_on_the_page_that_they_went_to(bare, visit):
    bare.join(AMD)
    page, held = visit(bare.http), []
    page.route("**/tune?*", lambda route: held.append(route))
    page.get_by_role("button", name="Tune").click()
    go(page, "Jobs")
    held[0].continue_()
    expect(page.get_by_role("link", name="gemm 256×256×256")).to_be_visible()
    assert page.url.endswith("#/jobs")
    go(page, "Tune")
    expect(page.get_by_role("link", name="The last request was queued")).to_be_visible()


def test_the_form_offers_what_goes_with_the_type_and_the_result_shows_its_comparison(bare, visit):
    bare.join(NVIDIA)
    page = visit(bare.http)
    form = problem_form(page)

    def offered(name):
        return form.locator(f"[name={name}]:visible option:not([hidden])").all_inner_texts()

    form.locator("[name=dtype]").select_option("int8")
    assert offered("out_dtype") == ["default", "fp32", "fp16", "bf16", "int32"]
    form.locator("[name=dtype]").select_option("bf16")
    for name, value in {"b_dtype": "int4", "b_scale": "group"}.items():
        form.locator(f"[name={name}]").select_option(value)
    form.get_by_label("Zero points").check()
    form.locator("[name=group_size]").fill("64")
    form.locator("[name=dtype]").select_option("fp8_e4m3")
    assert offered("b_dtype") == ["default", "fp8_e5m2"]
    form.get_by_label("Scales of a").select_option("block")
    form.get_by_label("Narrow sums").check()
    form.locator("[name=dtype]").select_option("fp32")
    for name in ("b_dtype", "out_dtype", "a_scale", "b_scale", "fast_accumulation"):
        expect(form.locator(f"[name={name}]")).to_be_hidden()
    form.locator("[name=dtype]").select_option("fp8_e4m3")
    form.get_by_label("Scales of b").select_option("column")
    form.get_by_text("More fields").click()
    for label in ("gated", "Also time the vendor's library"):
        form.get_by_label(label).check()
    form.get_by_role("button", name="Tune").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("gemm 256×256×256")

    claim = bare.dispatcher.claim(NVIDIA)
    assert claim.task.options.compare
    assert claim.task.problem.extensions == {"fp8_e4m3", "b_scale", "gated"}
    measured = {"vendor_us": 330, "compared_us": 220, "vendor": "cuBLAS 13", "tflops": 1070.5}
    finish(bare, claim, NVIDIA, timing=TIMING.model_copy(update=measured))
    expect(tile(page, "vendor")).to_have_text("1.5× as fastcuBLAS 13 took 330 µs, and this 220 µs")
    expect(page.get_by_text("50% of the fp8_e4m3 matrix peak")).to_be_visible()
    go(page, "Results")
    expect(page.get_by_role("cell").first).to_have_text("gemm 256×256×256fp8_e4m3b_scale columngated")
    expect(page.get_by_role("cell", name="1.5×")).to_be_visible()
