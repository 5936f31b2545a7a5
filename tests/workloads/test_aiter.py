import pytest

from hiptune.model.errors import HiptuneError
from tests.workloads.expecting import GEMM_FIELDS, assert_reads, counted, found

PLAIN = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle"
BATCHED = "cu_num,B,M,N,K,kernelId,splitK,us,kernelName,tflops,bw,errRatio"
HALF = "False,torch.float16,torch.float16"
TUNED = "gfx,cu_num,M,N,K,kernelName"


def scales(a_scale, b_scale):
    return {"a_scale": a_scale, "b_scale": b_scale}


@pytest.mark.parametrize(
    ("text", "fields", "assumed"),
    [
        (
            f"gfx,cu_num,{PLAIN},libtype,solidx,us\ngfx942,304,3,4,2,{HALF},False,False,asm,1,1.000",
            {"dtype": "fp16"},
            None,
        ),
        (f"{PLAIN},later\n3,4,2,{HALF},False,False,1", {"dtype": "fp16"}, "'later'"),
        ("B,M,N,K\n16, 3, 4, 2", {"dtype": "bf16", "batch": 16}, "bf16"),
        (f"{BATCHED}\n304,16,3,4,2,78,0,7.5,bf16_batched_64x16,4.7,47.3,0.0", {"dtype": "bf16", "batch": 16}, None),
    ],
)
def test_a_row_is_a_linear_layer(read, text, fields, assumed):
    assert_reads(read(text), [GEMM_FIELDS | {"trans_b": True} | fields], assumed)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (
            f"{PLAIN}\n3,4,2,False,torch.float8_e4m3fnuz,torch.float16,True,True",
            {"dtype": "fp8_e4m3fnuz", "out_dtype": "fp16", "constant_weights": True} | scales("tensor", "tensor"),
        ),
        ("M,N,K,q_dtype_w\n3,4,2,torch.float8_e4m3fn", {"dtype": "fp8_e4m3"} | scales("row", "column")),
        (
            f"{BATCHED}\n304,16,3,4,2,78,0,7.5,a8w8_batched_rowwise_64x16,4.7,47.3,0.0",
            {"dtype": "int8", "batch": 16} | scales("row", "column"),
        ),
        (f"{TUNED}\ngfx942,80,3,4,2,a8w8_blockscale_1x128x128", {"dtype": "fp8_e4m3fnuz"} | scales("block", "block")),
        (
            f"{TUNED}\ngfx950,256,3,4,2,fp8gemm_bf16_blockscale_BpreShuffle_32x128",
            {"dtype": "fp8_e4m3", "constant_weights": True} | scales("block", "block"),
        ),
    ],
)
def test_a_quantized_row_says_what_was_assumed(read, text, fields):
    workload = read(text)
    assert found(workload) == counted(GEMM_FIELDS | {"trans_b": True} | fields)
    assert {note.kind for note in workload.notes} == {"assumed"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{PLAIN}\n3,4,2,{HALF},True,False", "scale: must be none"),
        ("M,N,K,q_dtype_w\n3,4,2,torch.float4_e2m1fn_x2", "only int8 and fp8"),
        ("cu_num,M,N,K,kernelId\n304,3,4,2,7", "no dtype"),
        (f"{TUNED}\ngfx950,256,3,4,2,f4gemm_bf16_per1x32Fp4_BpreShuffle", "4-bit"),
    ],
)
def test_what_cannot_be_served_is_skipped(read, text, reason):
    workload = read(text)
    assert (workload.problems, [reason in note.reason for note in workload.notes]) == ([], [True])


@pytest.mark.parametrize("header", ["M,N,K", "B,M,N,K,transA", "b,m,n,k,dtype"])
def test_a_table_that_may_be_anyones_is_refused(read, header):
    with pytest.raises(HiptuneError, match="no op column"):
        read(f"{header}\n" + ",".join("1" for _ in header.split(",")))
