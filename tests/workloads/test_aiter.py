import pytest

from hiptune.model.errors import HiptuneError
from tests.workloads.expecting import GEMM_FIELDS, assert_reads

PLAIN = "M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle"
BATCHED = "cu_num,B,M,N,K,kernelId,splitK,us,kernelName,tflops,bw,errRatio"
HALF = "False,torch.float16,torch.float16"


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
    ("text", "reason"),
    [
        (f"{PLAIN}\n3,4,2,{HALF},True,False", "scaleab"),
        (f"{PLAIN}\n3,4,2,{HALF},False,True", "bpreshuffle"),
        ("M,N,K,q_dtype_w\n3,4,2,torch.float8_e4m3fnuz", "fp8 is not served"),
        ("M,N,K,q_dtype_w\n3,4,2,torch.int8", "int8"),
        ("cu_num,M,N,K,kernelId\n304,3,4,2,7", "no dtype"),
        (f"{BATCHED}\n304,16,3,4,2,78,0,7.5,a8w8_batched_rowwise_64x16,4.7,47.3,0.0", "no dtype"),
    ],
)
def test_what_cannot_be_served_is_skipped(read, text, reason):
    workload = read(text)
    assert (workload.problems, [reason in note.reason for note in workload.notes]) == ([], [True])


@pytest.mark.parametrize("header", ["M,N,K", "B,M,N,K,transA", "b,m,n,k,dtype"])
def test_a_table_that_may_be_anyones_is_refused(read, header):
    with pytest.raises(HiptuneError, match="no op column"):
        read(f"{header}\n" + ",".join("1" for _ in header.split(",")))
