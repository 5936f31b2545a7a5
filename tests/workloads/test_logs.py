"""Files as users have them."""

import gzip
import json

import pytest

from hiptune.model.errors import HiptuneError
from hiptune.model.ops import parse_problem
from hiptune.workloads import logs
from hiptune.workloads import workload as limits
from hiptune.workloads.lines import MAX_LINE
from tests.workloads.expecting import (
    CONV,
    CONV_FIELDS,
    GEMM_FIELDS,
    ROCBLAS,
    assert_reads,
    assert_skips,
    counted,
    found,
    noted,
)

FORWARD = f"{CONV} -F 1"
FLAGS = ROCBLAS.partition("gemm ")[2]
INT8 = CONV.replace("conv", "convint8")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_log_may_mix_everything(read, ending):
    lines = [
        f"\ufeff4711 MIOpen(HIP)   1.250: Command [LogCmdConvolution] ./bin/{FORWARD}",
        "  0%|    |\r 50%|##  |\rsaving to C:\\runs\\",
        f"\x1b[32m[rank0]\x1b[0m {FORWARD}\x1b[0m",
        "",
        "./bin/MIOpenDriver \\",
        "  conv -n 2 -c 4 -H 9 -W 8 \\ ",
        "  -k 6 -y 3 -x 2 -F 1",
        f"12:00 {INT8}",
        "rocblas-bench INFO: lda < min_lda, set lda = 4",
        "transA,transB,M,N,K,rocblas-Gflops",
        "N,N,4,3,2,0.5",
        f"{ROCBLAS} && {ROCBLAS} > out.txt",
        json.dumps({"log": f"{FORWARD}\n", "stream": "stderr"}),
        '{"loss": 0.3}',
        f"#12 0.5 {FORWARD.removeprefix('MIOpenDriver ')}",
        f"# {ROCBLAS}",
        f"12:01 {INT8}",
        f"\ufeff{json.dumps(GEMM_FIELDS)}",
    ]
    workload = read(ending.join(lines).encode() + b"\n\xff\xfe not text")
    assert found(workload) == counted(*[CONV_FIELDS] * 5, *[GEMM_FIELDS] * 3)
    assert [(note.line, note.kind, note.count) for note in workload.notes] == [(8, "skipped", 2), (16, "skipped", 1)]
    assert dict(workload.totals) == {"imported": 8, "assumed": 0, "skipped": 3, "ignored": 8}


def test_a_command_that_was_wrapped_before_a_flag_is_read_whole(read):
    assert_reads(read(f"{FORWARD}\n   -p 1\n--pad_w 2\n--- done ---"), [CONV_FIELDS | {"pad": [1, 2]}])


def test_a_word_processors_dashes_are_read_as_flags(read):
    assert_reads(read(ROCBLAS.replace(" --", " —").replace(" -", " –")), [GEMM_FIELDS])


def test_the_heaviest_come_first_by_count_times_work(read):
    rows = [("8x8x8", 1), ("2x2x2", 100), ("4x4x4", 1), ("4x4x4", 2)]
    workload = read("\n".join(json.dumps({"op": "gemm", "shape": shape, "count": count}) for shape, count in rows))
    assert [(entry.problem.m, entry.count) for entry in workload.problems] == [(2, 100), (8, 1), (4, 3)]


@pytest.mark.parametrize(
    "text",
    [
        'op,shape,stride,bias,count,name\ngemm,3x4x2,,,2,k\nconv,"2x4x9x8,6x4x3x2",2x1,true,,\n',
        "Ours\r\n\r\nOp; Shape ;Stride;Bias;\r\nGEMM;3x4x2\r\n;;;;\r\nconv;2x4x9x8,6x4x3x2;2x1;TRUE;\r\ngemm;3x4x2;;;",
        "op\tm\tn\tk\tcount\ngemm\t3\t4\t2.0\t2\nop,n,c,k,input,filter,stride,bias\nconv,2,4,6,9x8,3x2,2x1,1",
        '[{"name": "fc", "count": 2, "problem": {"op": "gemm", "shape": "3x4x2"}},\n'
        ' {"op": "conv", "shape": "2x4x9x8,6x4x3x2", "stride": [2, 1], "bias": true}]',
    ],
)
def test_our_own_lists(read, text):
    assert_reads(read(text), [GEMM_FIELDS, GEMM_FIELDS, CONV_FIELDS | {"stride": [2, 1], "bias": True}])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"op": "gemm", "shape": "3x4', "only part of a JSON object"),
        ("{'op': 'gemm', 'shape': '3x4x2'}", "double quotes"),
        ('{"m": 3, "n": 4, "k": 2}', "op: this field is required"),
        ('{"op": "gemm", "shape": "3x4x2", "dtype": "int7"}', "dtype"),
        ('{"op": "gemm", "shape": "3x4x2", "count": 0}', "count must be"),
        ('{"problem": 3}', "must be a JSON object"),
    ],
)
def test_a_bad_json_line_is_skipped(read, text, reason):
    assert_skips(read(text), reason)


def test_a_column_unlike_any_field_is_passed_over_with_a_note(read):
    assert_reads(read("op,shape,remarks\ngemm,3x4x2,slow"), [GEMM_FIELDS], "'remarks'")


def test_a_bad_row_is_skipped_and_never_bent(read):
    rows = [
        "op,shape,k,strid",
        "conv,2x4x9x8,6x4x3x2,,1",
        "gemm,3x4x2,,2",
        "gemm,3x4x1,1.000",
        'gemm,"3x4x2',
        "gemm,3x4x2",
    ]
    workload = read("\n".join(rows))
    assert (found(workload), noted(workload, "skipped")) == (counted(GEMM_FIELDS), [2, 3, 4, 5])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds nothing"),
        ("Epoch 1, loss 0.3\n", "holds nothing"),
        (FORWARD.encode("utf-16"), "not UTF-16"),
        (gzip.compress(FORWARD.encode(), mtime=0), "not compressed"),
        ("x" * 3 * MAX_LINE, f"{MAX_LINE} characters"),
        ("m,n,k\n4,3,2\n", "line 1 has no op column"),
        ("op,m,n,k\n", "but no row"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\n\xf3a,K,b\x01\nk;\n", "holds nothing"),
    ],
    ids=["empty", "other", "utf-16", "gzip", "long", "no-op", "no-row", "png"],
)
def test_a_file_with_nothing_to_read_is_an_error(read, content, cause):
    with pytest.raises(HiptuneError, match=cause):
        read(content)


def test_a_long_line_is_skipped_whole(read):
    workload = read(
        f"{FORWARD:<{MAX_LINE}}\r\n{FORWARD:<{3 * MAX_LINE}} {ROCBLAS}\n{INT8}\n{CONV}" + " -t 1 \\\n" * MAX_LINE
    )
    assert (found(workload), noted(workload, "skipped")) == (counted(CONV_FIELDS), [2, 3])
    assert [note.count for note in workload.notes] == [2, 1]


def test_notes_and_problems_are_limited(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NOTES", 2)
    monkeypatch.setattr(limits, "MAX_PROBLEMS", 3)
    guessed = "".join(f"{FORWARD} -n {n} --flag{n} 1\n" for n in (3, 4, 5))
    workload = read(guessed + "".join(f"{CONV} -n x{n}\n" for n in range(5)))
    assert (noted(workload, "assumed"), noted(workload, "skipped")) == ([1, 2], [4, 5])
    assert (workload.totals.assumed, workload.totals.skipped) == (3, 5)
    with pytest.raises(HiptuneError, match="more than 3 distinct problems"):
        read(guessed + FORWARD)


def test_a_layout_applies_to_lists_too(read):
    workload = read(f"{json.dumps(CONV_FIELDS)}\n{ROCBLAS}", "NHWC")
    assert found(workload).keys() == {parse_problem(CONV_FIELDS | {"layout": "nhwc"}), parse_problem(GEMM_FIELDS)}


def test_a_note_that_repeats_is_given_once_with_a_count(read):
    workload = read("".join(f"{INT8} -n {n}\nhipblaslt-bench -m {n} -n 3 -k 2\n" for n in range(1, 51)))
    assert [(note.line, note.kind, note.count) for note in workload.notes] == [(1, "skipped", 50), (2, "assumed", 50)]


@pytest.mark.parametrize(
    ("script", "fields", "assumed"),
    [
        ('export B="${DIR}/rocblas-bench -f gemm"\nfor i in 1; do $B \\\n' + FLAGS + "; done", GEMM_FIELDS, None),
        ('B=$(which hipblaslt-bench)\n"${B}" -r f32_r --ldd 4 ' + FLAGS, GEMM_FIELDS, None),
        ("B=hipblaslt-bench\nB=other\n$B -f gemm " + FLAGS, GEMM_FIELDS, "read as rocblas-bench's"),
        ("--transA N -r f32_r --ldd 4 " + FLAGS, GEMM_FIELDS, "read as hipblaslt-bench's"),
        (f'command="{ROCBLAS}"', GEMM_FIELDS, None),
        (json.dumps(ROCBLAS.split())[1:-1], GEMM_FIELDS, None),
        (f"D=./bin/MIOpenDriver\n$D {FORWARD.partition(' ')[2]}", CONV_FIELDS, None),
        ("-n 2 -c 4 -H 9 -W 8\n  -k 6 -y 3 -x 2 -F 1", CONV_FIELDS, "names no type"),
        (f"gfx942\t304\t{FORWARD.partition(' ')[2]}\tv3:64,64,8", CONV_FIELDS, None),
    ],
)
def test_a_command_need_not_spell_out_its_program(read, script, fields, assumed):
    assert_reads(read(script), [fields], assumed)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"./hipblas-bench -f gemm {FLAGS}", "looks like a command"),
        (f"$bench {FLAGS}", "names no program"),
        ("-n 5", "names no program"),
        ("-t f16 -transC false -n 2 -c 4 -k 6", "not MIOpenDriver's: '-transC'"),
        ("rocblas-bench $FLAGS -m 4", "shell variable '$FLAGS'"),
        ("MIOpenDriver $TYPE -n 2", "'$TYPE'"),
        (f"{ROCBLAS} -m $M", "got '$M'"),
        ("- { function: gemm_ex, M: 4, N: 3, K: 2 }", "is not read"),
        ("rocblas_sgemm,N,N,4,3,2,1,0x7f00,4,0x7f40,2,0,0x7f80,4", "ROCBLAS_LAYER=2"),
    ],
)
def test_what_looks_like_a_call_is_never_passed_over_in_silence(read, line, reason):
    assert_skips(read(line), reason)


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_json_array_may_be_laid_out_in_any_way_and_be_of_any_length(read, indent, wrapped):
    conv = {"name": 'a "}" {', "problem": CONV_FIELDS, "count": 2}
    items = [GEMM_FIELDS, conv] * 3000 + [GEMM_FIELDS | {"m": 0}]
    text = json.dumps({"items": items, "next": None} if wrapped else items, indent=indent)
    workload = read(f"{text}\n{ROCBLAS}")
    assert found(workload) == {parse_problem(GEMM_FIELDS): 3001, parse_problem(CONV_FIELDS): 6000}
    assert noted(workload, "skipped") == [text.count("\n", 0, text.rindex("{")) + 1]


def test_a_broken_json_object_loses_no_other(read):
    whole = json.dumps(GEMM_FIELDS, indent=1)
    workload = read(f'{json.dumps(GEMM_FIELDS)}, "dtype": "fp16"}}\n{whole[:-1]}\n{whole}')
    assert (found(workload), workload.totals.skipped) == (counted(GEMM_FIELDS), 3)


def test_a_field_beside_the_problem_is_noted(read):
    assert_reads(read(json.dumps({"problem": GEMM_FIELDS, "dtype": "fp16"})), [GEMM_FIELDS], "dtype")


@pytest.mark.parametrize(
    ("delimiter", "m", "alpha", "expected"),
    [
        (",", '"4,096"', '"0,125"', (4096, 0.125)),
        (";", "4.096", "1,125", (4096, 1.125)),
        ("\t", "1\xa0048\xa0000", "1.125", (1048000, 1.125)),
        (",", "1.6E+01", "2.5E-01", (16, 0.25)),
        (",", '"4,000"', "2", (4000, 2)),
        (";", "4,000", "1", None),
        (",", "4.000", "1", None),
        ("\t", "4", "1,125", None),
    ],
)
def test_a_spreadsheets_numbers_are_read_unless_they_are_ambiguous(read, delimiter, m, alpha, expected):
    workload = read("\n".join(map(delimiter.join, [("op", "m", "n", "k", "alpha"), ("gemm", m, "4", "2", alpha)])))
    assert [(problem.m, problem.alpha) for problem in found(workload)] == [expected] * bool(expected)
    assert ["ambiguous" in note.reason for note in workload.notes] == [True] * (not expected)


@pytest.mark.parametrize("text", ["[" + '{"k":0},' * 9 + "]", '{"op":1}\n' * 9, "op,k\n" + "1,1\n" * 9])
def test_a_list_of_too_many_bad_items_is_refused(read, monkeypatch, text):
    monkeypatch.setattr(logs, "MAX_BAD_ITEMS", 8)
    with pytest.raises(HiptuneError, match=r"more than 8 items that are not problems.*The last: op: "):
        read(text)
    assert read(f"{INT8}\n" * 9).totals.skipped == 9
