"""The dashboard in a browser: against a service that tunes on the CPU, and one whose worker is the test."""

import json
import re
import threading
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

import hiptune
from hiptune.model.ops import parse_problem
from hiptune.model.result import Search, Timing
from hiptune.model.task import Report
from tests.dashboard.steps import TIMING, finish, go, problem_form, queue, tile, trial, without_charts
from tests.exports.stored import ranged
from tests.service.bare import AMD, NVIDIA, TOKENS, answer, sample, store
from tests.service.running import GEMM, eventually

MARKUP = '<img src="/x" onerror="alert(1)"><b>bold</b>'


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {name}").click()
    return Path(download.value.path()).read_bytes()


def plotted(page, label):
    """Each trace's points, once Plotly has drawn them."""
    chart = page.get_by_role("img", name=label)
    expect(chart.locator(".point").first).to_be_attached()
    return chart.evaluate("chart => chart.data.map(trace => [trace.x, trace.y])")


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_a_problem_goes_from_the_form_through_a_cancelled_job_to_its_result(server, visit):
    page = visit(server.http, refusals=[422])
    form = problem_form(page)
    for label, value in {"Rows m": "24", "Columns n": "20", "Depth k": MARKUP}.items():
        form.get_by_role("textbox", name=label, exact=True).fill(value)
    page.keyboard.press("Enter")
    expect(form.get_by_label("Depth")).to_have_accessible_description(re.compile("k: .*whole number.*<img src"))
    page.keyboard.press("Control+a")  # the field at fault has the focus
    page.keyboard.type("12")
    form.get_by_text("More fields").click()
    form.get_by_label("Most seconds").fill("0")
    page.keyboard.press("Enter")
    expect(form.get_by_label("Most seconds")).to_have_accessible_description(re.compile("greater than 0"))
    expect(form.get_by_role("alert")).to_have_count(1)
    form.get_by_label("Most seconds").fill("3600")
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text("gemm 24×20×12")
    cancel = page.get_by_role("button", name="Cancel gemm 24×20×12")
    cancel.focus()
    expect(tile(page, "Trials")).to_have_text(re.compile(r"[2-9]|\d\d"))
    page.keyboard.press("Enter")  # redrawing has left the focus where it was
    page.get_by_role("link", name="Result", exact=True).click()
    expect(page.get_by_text("search cancelled")).to_be_visible()

    result = server.http.get("/best", params=GEMM).json()
    path = f"/results/{result['id']}"
    assert page.url.endswith(f"#{path}")
    times = [trial["time_us"] for trial in server.http.get(f"{path}/trials").json() if trial["outcome"] == "ok"]
    *templates, (_, best) = plotted(page, "Each trial's time")
    assert sorted(time for _, own in templates for time in own) == sorted(times)
    assert (best[0], best[-1]) == (times[0], min(times))
    assert plotted(page, "roofline")[1][1] == [result["timing"]["tflops"]]
    expect(page.get_by_role("cell", name="×".join(map(str, result["launches"][0]["block"]))).first).to_be_visible()
    assert page.get_by_label("Source code").text_content() == server.http.get(f"{path}/source").text
    assert downloaded(page, "Binary") == server.http.get(f"{path}/binary").content
    assert json.loads(downloaded(page, "T4 trials")) == server.http.get(f"{path}/t4").json()


def test_a_miss_is_tuned_with_a_click_and_its_result_is_charted(bare, visit):
    bare.join(AMD, NVIDIA)
    problem = {"op": "gemm", "shape": "4096x4096x4096", "dtype": "fp16"}
    bare.http.get("/best", params=problem | {"device": "cuda"})
    page = visit(bare.http, "/#/misses")
    page.get_by_role("button", name="Tune gemm 4096×4096×4096").click()
    page.get_by_role("link", name="Queued").click()

    flops, moved = 2 * 4096**3, 3 * 2 * 4096**2
    rates = {"tflops": flops / 200e6, "gbytes_per_s": moved / 200e3}
    timing = Timing(median_us=200, min_us=199, max_us=201, samples=9, default_us=300, **rates)
    won = answer(problem, device=NVIDIA.device, timing=timing)
    tried = [trial(won.result, stages, time_us=time_us) for stages, time_us in ((12, 300), (2, 400), (3, 201))]
    tried.append(trial(won.result, 9, outcome="compile_error", detail=f"{MARKUP}\n    ^"))
    bare.dispatcher.report(bare.dispatcher.claim(NVIDIA).lease, Report(answer=won, promote=True, trials=tried))

    assert plotted(page, "Each trial's time")[-1] == [[1, 3, 4], [300, 201, 201]]
    _, fastest, winner = plotted(page, "Time against stages")
    assert (fastest, winner) == ([[2, 3, 12], [400, 201, 300]], [[won.result.config["stages"]], [200]])
    (_, ceiling), ((intensity,), _) = plotted(page, "roofline")
    assert (round(ceiling[-1]), round(intensity)) == (1071, 1365)  # NVIDIA's 989 TFLOP/s are at 1,830 MHz, not 1,980
    expect(page.get_by_text("64.2% of the fp16 matrix peak")).to_be_visible()
    page.get_by_text("1 failed trial").click()
    assert page.locator("[data-title=Detail]").inner_text().strip() == f"{MARKUP}\n    ^"
    expect(tile(page, "Trials")).to_have_text("41 failed")
    expect(tile(page, "Gain")).to_have_text("1.5× fasterThe default config took 300 µs")
    fits_a_phone(page)
    assert downloaded(page, "C++ header") == bare.http.get(f"/results/{won.result.id}/header").content
    go(page, "Misses")
    expect(page.get_by_text("There are no misses.")).to_be_visible()


def test_a_range_is_charted_against_m_and_its_trials_band_by_band(bare, visit):
    bare.join(NVIDIA)
    page = visit(bare.http, "/#/?op=gemm&dtype=fp16&m=4096&n=4096&k=4096")
    problem_form(page).get_by_label("Fewest rows").fill("1")
    problem_form(page).get_by_role("button", name="Tune").click()
    claim = eventually(lambda: bare.dispatcher.claim(NVIDIA))
    times = {(1, 8): {1: 20, 8: 21}, (9, 4096): {4096: 200}}
    won = ranged(claim.task.problem, NVIDIA.device, "warp_mma", times)
    tried = [trial(won.result, 2, time_us=us, span=span) for span, us in (((9, 4096), 90), ((1, 8), 22))]
    bare.dispatcher.report(claim.lease, Report(answer=won, promote=True, trials=tried))

    *spans, (counts, floor) = plotted(page, "Time against m")
    assert spans == [[[1, 8], [20, 21]], [[4096], [200]]]
    reading_us = 2 * 4096 * (4096 + 2) / NVIDIA.device.memory_gbytes_per_s / 1e3
    assert counts == [1, 8, 4096]
    np.testing.assert_allclose(floor[::2], [reading_us, 2 * 4096**3 / 1071e6], rtol=1e-3)
    expect(page.get_by_role("heading", level=1)).to_have_text("gemm (1–4096)×4096×4096")
    assert plotted(page, "Each trial's time")[0][1] == [90]
    page.get_by_label("Tokens", exact=True).select_option("1–8")
    assert plotted(page, "Each trial's time")[0][1] == [22]
    page.get_by_text("2 spans").click()
    expect(page.locator("[data-title=Tokens]")).to_have_text(["1–8", "9–4,096"])
    fits_a_phone(page)


def test_each_op_has_a_form_whose_example_is_a_problem_and_a_log_queues_its_problems(bare, visit):
    bare.join(AMD)
    page = visit(bare.http, refusals=[422])
    titles = {"conv": "1×16×28×28, 32×16×3×3", "im2col": "1×16×28×28, 3×3", "transform": "100×8"}
    for op, title in (titles | {"grouped_gemm": "8×256×256×256", "moe": "16×256×128×8×2"}).items():
        page.get_by_label("Operation").select_option(op)
        page.get_by_role("button", name="Tune").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{op} {title}")
        go(page, "Tune")
    assert page.evaluate("() => [...document.querySelectorAll('input, select')].every(it => it.labels.length)")

    line = "MIOpenDriver conv -n 2 -c 8 -H 9 -W 9 -k 4 -y 3 -x 3 -p 1 -q 1 -F 1\n"
    log = line * 2 + line.replace("conv", "convint8")
    page.get_by_label("File", exact=True).set_input_files({"name": MARKUP, "mimeType": "", "buffer": log.encode()})
    page.get_by_role("button", name="Upload").click()
    report = page.locator("section", has=page.get_by_role("heading", name=f"1 problem in {MARKUP}"))
    expect(report.get_by_role("cell")).to_have_text(["conv 2×8×9×9, 4×8×3×3fp32pad 1×1", "2", "Queued"])
    expect(page.get_by_role("row", name=re.compile("3 skipped .*int8"))).to_be_visible()
    fits_a_phone(page)
    go(page, "Jobs")
    page.get_by_role("button", name="Cancel conv 2×8×9×9").click()
    expect(page.get_by_role("row", name="cancelled")).to_contain_text("conv 2×8×9×9")
    page.get_by_label("State").select_option("queued")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(5)


def test_lists_start_empty_then_are_filtered_and_paged_and_errors_are_shown(bare, visit):
    page = visit(bare.http, refusals=[404, 422])
    for name, words in {"Results": "Nothing is tuned yet", "Jobs": "no jobs", "Devices": "No worker has"}.items():
        go(page, name)
        expect(page.get_by_text(words)).to_be_visible()

    bare.join(AMD)
    store(bare.database, answer({"op": "transform", "k": 4, "dtype": "fp32"}))
    for batch in range(1, 27):
        store(bare.database, answer({"op": "transform", "k": 4, "batch": batch}))
    go(page, "Results")
    results = page.get_by_role("link", name="transform")
    expect(results).to_have_count(25)
    page.get_by_label("Type").focus()
    page.get_by_label("Type").select_option("fp64")
    expect(page.get_by_role("link", name="Older")).to_have_attribute("href", re.compile("dtype=fp64"))
    expect(page.get_by_label("Type")).to_be_focused()
    page.get_by_role("link", name="Older").click()
    expect(results).to_have_text(["transform 1×4"])
    page.get_by_label("Operation").select_option("conv")
    expect(page.get_by_text("No result matches.")).to_be_visible()

    shown = {
        "results?op=TRANSFORM&dtype=float&device=gfx942&stale=no&best=0": [
            "transform", "fp32", "any", "AMD Instinct MI300X (304 units)", "fresh", "shown",
        ],
        "results?op=GEMM&dtype=half&template=removed": ["gemm", "half", "removed", "any", "hidden"],
        "jobs?state=DONE": ["done"],
    }  # fmt: skip
    for path, chosen in shown.items():
        page.goto(f"{bare.http.base_url}/#/{path}")
        expect(page.locator("option:checked")).to_have_text(chosen)

    plan = bare.http.get("/best?op=transform&k=5&fallback=nearest").json()
    pages = {
        f"results/{plan['id']}": "unverified",
        "results/gone": "there is no result 'gone'",
        "results?op=none": "Clear the filters",
        "x/y/z": "No such page",
    }
    for path, words in pages.items():
        page.goto(f"{bare.http.base_url}/#/{path}")
        expect(page.get_by_text(words)).to_be_visible()


def test_problems_that_differ_in_any_field_read_differently_and_open_in_the_form_as_they_are(bare, visit):
    bare.join(AMD)
    gemm = {"op": "gemm", "shape": "2x8x16x32", "trans_a": True}
    conv = {"op": "conv", "shape": "2x4x9x8,6x4x3x2", "stride": 2, "dilation": "2x1"}
    im2col = {"op": "im2col", "shape": "2x4x9x8,3x2", "pad": 1}
    rows = {
        "gemm 2×8×16×32fp32trans_a": gemm,
        "gemm 2×8×16×32fp32trans_astride_b 0": gemm | {"stride_b": 0},
        "gemm 2×8×16×32fp32trans_aldc 20stride_a 300": gemm | {"ldc": 20, "stride_a": 300},
        "conv 2×4×9×8, 6×4×3×2fp32stride 2×2pad_end 2×0dilation 2×1": conv | {"pad_end": "2x0"},
        "conv 2×4×9×8, 6×4×3×2fp32stride 2×2dilation 2×1output_batch_stride 99": conv | {"output_batch_stride": 99},
        "im2col 2×4×9×8, 3×2fp32pad 1×1": im2col,
        "im2col 2×4×9×8, 3×2fp32pad 1×1input_batch_stride 0": im2col | {"input_batch_stride": 0},
    }
    for place, problem in enumerate(rows.values()):
        for _ in range(len(rows) - place):
            bare.http.get("/best", params=problem)
    page = visit(bare.http, "/#/misses")
    expect(page.locator(".problem")).to_have_text(list(rows))
    for place in (2, 3):
        page.locator(".problem a").nth(place).click()
        page.get_by_role("button", name="Tune", exact=True).click()
        expect(page.get_by_role("heading", name="Job queued")).to_be_visible()
        assert bare.service.job(page.url.rpartition("/")[2]).problem == parse_problem(list(rows.values())[place])
        go(page, "Misses")


def test_a_miss_that_needs_a_larger_budget_opens_in_the_form_which_keeps_its_values(bare, visit):
    cpu = AMD.device.model_copy(update={"backend": "cpu", "compute_units": 1})
    bare.join(NVIDIA, AMD.model_copy(update={"device": cpu}))
    bare.http.get("/best?op=gemm&shape=2000x2000x2000&dtype=fp64&trans_b=true&device=cpu")
    page = visit(bare.http, "/#/misses", refusals=[422])
    page.get_by_role("button", name="Tune gemm").click()
    form = problem_form(page)
    seconds = form.get_by_label("Most seconds")
    expect(seconds).to_have_accessible_description(re.compile("Raise it"))
    expect(seconds).to_be_focused()
    seconds.fill("600")
    form.get_by_role("textbox", name="Rows m", exact=True).fill("2001")
    form.get_by_label("Type dtype").select_option("bf16")
    form.get_by_label("Operation").select_option("conv")
    expect(form.get_by_label("Type dtype")).to_have_value("bf16")
    form.get_by_label("Operation").select_option("gemm")
    with page.expect_request("**/tune?*") as first:
        page.get_by_role("button", name="Tune").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("gemm 2001×2000×2000")
    job = bare.service.job(page.url.rpartition("/")[2])
    assert (job.device.key, job.options.budget.seconds) == (cpu.key, 600)
    assert (job.problem.dtype, job.problem.trans_b) == ("bf16", True)
    page.go_back()
    with page.expect_request("**/tune?*") as second:
        page.get_by_role("button", name="Tune").click()
    assert second.value.post_data == first.value.post_data


def test_a_stored_result_says_so_and_is_searched_again_replaced_and_deleted(bare, visit):
    bare.join(AMD)
    queue(bare, batch=100, k=8)
    old = datetime(2020, 6, 15, tzinfo=UTC)
    untimed = TIMING.model_copy(update={"default_us": None})
    search = Search(trials=3, failed=0, seconds=1, complete=True)
    first = finish(bare, bare.dispatcher.claim(AMD), AMD, (1, 2, 3), timing=untimed, search=search, created_at=old)
    page = visit(bare.http, refusals=["ERR_FAILED"])
    without_charts(page)
    page.get_by_label("Operation").select_option("transform")
    page.get_by_role("button", name="Tune").click()
    expect(tile(page, "Gain")).to_have_text("Not measuredThe default config was not tried before the search ended")
    page.locator(".notice", has_text="No search ran").get_by_role("link", name="Search again").click()
    expect(page.get_by_label("Search even if")).to_be_checked()
    page.get_by_role("button", name="Tune").click()
    expect(page.get_by_role("heading", name="Job queued")).to_be_visible()
    began = datetime.now(UTC)
    finish(bare, bare.dispatcher.claim(AMD), AMD, (4, 5), created_at=old)
    expect(page.get_by_text("of 5, took")).to_be_visible()
    expect(tile(page, "Trials")).to_have_text("5none failed")
    assert datetime.fromisoformat(page.locator("time").get_attribute("datetime")) >= began
    expect(page.locator(".notice")).to_have_count(0)

    job = queue(bare, batch=100, k=8, force=True)
    best = finish(bare, bare.dispatcher.claim(AMD), AMD, index=2, compiler="an older one")
    page.goto(f"{bare.http.base_url}/#/results?best=false")
    expect(page.locator(".marks .badge")).to_have_text(["stale", "former winner"])
    expect(page.get_by_text("A stale result's template or compiler has changed")).to_be_visible()
    page.get_by_role("row", name="former winner").get_by_role("link", name="transform").click()
    page.locator(".notice", has_text="former winner").get_by_role("link", name="Current best").click()
    expect(page.locator(".notice")).to_contain_text("stale: it was compiled by an older one")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Delete").click()
    assert bare.http.get(f"/results/{best.id}").is_success
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("link", name="transform")).to_have_attribute("href", f"#/results/{first.id}")
    page.goto(f"{bare.http.base_url}/#/jobs/{job}")
    expect(page.get_by_text("Its result has been deleted.")).to_be_visible()


def test_a_kernel_from_its_own_file_is_listed_and_charted_with_words_as_parameters(bare, location, visit, tmp_path):
    file = tmp_path / "fill.hip"
    file.write_text("template <class T> using b = T;\n__global__ void fill(float* out, int n) { *out = CELL(n); }")
    cells = ["int", "b<b<float>>", "missing"]
    hiptune.tune_source(
        file, kernel="fill", arguments=[np.zeros(1, np.float32), np.int32(7)], space={"CELL": cells},
        block=lambda _: 1, grid=lambda _: 1, expected={0: np.full(1, 7)}, backend="cpu", db=location,
    )  # fmt: skip
    page = visit(bare.http, "/#/results")
    page.get_by_label("Operation").select_option("source")
    expect(page.locator(".problem .badge")).to_have_text(["float32[1]", "int32 7", re.compile(r"#\w{8}")])
    page.get_by_role("link", name="fill in fill.hip").click()
    expect(page.get_by_role("img", name="Time against CELL").locator(".xtick")).to_have_text(["b<b<float>>", "int"])
    expect(tile(page, "Trials")).to_have_text("31 failed")
    expect(page.get_by_text("This kernel's arithmetic is not known")).to_be_visible()
    expect(page.get_by_role("link", name="Search again")).to_have_count(0)
    page.get_by_text("1 failed trial").click()
    expect(page.locator("[data-title=Detail]")).to_contain_text("fill.hip:2")
    fits_a_phone(page)


def give_token(page, reason, token):
    expect(page.get_by_role("dialog")).to_contain_text(reason)
    page.get_by_label("Token", exact=True).fill(token)
    page.keyboard.press("Enter")


def test_a_refusal_asks_for_a_token_which_every_call_then_carries(guarded, visit):
    guarded.join(AMD)
    result = store(guarded.database, answer({"op": "transform", "k": 4}))
    job = guarded.service.queue_miss(parse_problem(GEMM), None)
    page = visit(guarded.http, f"/#/results/{result.id}", refusals=[401, 403])
    expect(page.get_by_role("dialog")).to_contain_text("needs a read token")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Try again").click()
    give_token(page, "needs a read token", "wrong")
    give_token(page, "not one of the service's", f" {TOKENS['read']} ")
    assert downloaded(page, "Binary") == b"code"
    go(page, "Jobs")
    page.get_by_role("button", name="Cancel").click()
    give_token(page, "needs a tune token, not a read token", "mistyped")
    expect(page.get_by_role("dialog")).to_contain_text("not one of the service's")
    page.keyboard.press("Escape")
    go(page, "Results")  # with the read token still
    go(page, "Jobs")
    page.get_by_role("button", name="Cancel").click()
    give_token(page, "needs a tune token, not a read token", TOKENS["tune"])
    eventually(lambda: guarded.service.job(job.id).state == "cancelled")
    page.goto(f"{guarded.http.base_url}/#/results/{result.id}")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    give_token(page, "needs a worker token", TOKENS["worker"])
    page.get_by_role("link", name="Tune a problem").click()
    page.get_by_role("button", name="Tune").click()  # the tune token is still kept
    expect(page.get_by_role("heading", name="Job queued")).to_be_visible()
    page.get_by_role("button", name="Forget token").click()
    expect(page.get_by_role("dialog")).to_contain_text("needs a read token")


def test_the_api_page_takes_a_token_and_runs_a_request(guarded, visit):
    guarded.join(AMD)
    page = visit(guarded.http, "/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(TOKENS["read"])
    page.keyboard.press("Enter")
    page.locator(".modal-ux .close-modal").click()
    page.get_by_text("List Devices").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(AMD.device.key)


def test_another_origins_page_starts_no_job(bare, tab, tmp_path):
    bare.join(AMD)
    url = bare.http.base_url
    (tmp_path / "index.html").write_text(f"""
        <img src="{url}/best?op=gemm&shape=8x8x8&tune=true" referrerpolicy="no-referrer">
        <script>fetch("{url}/tune?wait=0", {{method: "POST", mode: "no-cors", body: '{json.dumps(GEMM)}'}})</script>
    """)
    refused = partial(sample, bare.http, "hiptune_request_seconds_count", route="none", status="403")
    before = refused()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other:
        threading.Thread(target=other.serve_forever).start()
        tab.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    eventually(lambda: refused() == before + 2)
    assert bare.http.get("/jobs").json()["items"] == []
