import pytest

from hiptune import HiptuneError
from hiptune.model.job import TuneRequest
from hiptune.model.jsontext import MAX_DEPTH, read_object

GEMM = {"op": "gemm", "shape": "8x8x8"}


def job_key(device="one", **settings):
    return TuneRequest.parse(GEMM | settings).job_key(device)


def test_a_job_is_its_problem_device_and_options():
    assert job_key() == job_key(seed=0, budget={}, templates=None, force=True, dtype="float")
    assert job_key(templates=["a", "b"]) == job_key(templates=["b", "a", "b"])
    others = [job_key("two"), job_key(seed=1), job_key(budget={"trials": 1}), job_key(templates=["a"])]
    assert len({job_key(), job_key(dtype="fp16"), *others}) == 6


def test_a_request_survives_its_own_body():
    request = TuneRequest.parse(GEMM | {"budget": {"seconds": 2}, "templates": ["a"], "force": True})
    assert TuneRequest.parse(request.body) == request


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"budget": {"trials": 0}}, "budget.trials"),
        ({"budget": {"seconds": float("nan")}}, "budget.seconds"),
        ({"budget": {"seconds": 1e9}}, "budget.seconds"),
        ({"budget": {"minutes": 1}}, "budget.minutes"),
        ({"budget": 5}, "budget"),
        ({"templates": []}, "templates"),
        ({"templates": "one"}, "templates"),
        ({"seed": -1}, "seed"),
        ({"device": 0}, "device"),
        ({"force": "perhaps"}, "force"),
    ],
)
def test_bad_settings_name_their_field(settings, field):
    with pytest.raises(HiptuneError) as caught:
        TuneRequest.parse(GEMM | settings)
    assert caught.value.field == field


def test_the_depth_limit_is_exact():
    def nested(depth):
        return '{"a":' * depth + "1" + "}" * depth

    assert read_object(nested(MAX_DEPTH), "body")
    with pytest.raises(HiptuneError, match="nested"):
        read_object(nested(MAX_DEPTH + 1), "body")
