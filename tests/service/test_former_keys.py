"""Results that the first release stored under the driver's name for an AMD GPU."""

from types import SimpleNamespace

from hiptune import Client
from hiptune.client import loading
from hiptune.devices.targets import describe
from hiptune.model.job import WorkerInfo
from tests.service.bare import answer, serving, store
from tests.service.running import GEMM

OLD = describe("gfx950").model_copy(update={"name": "AMD Radeon Graphics"})
NEW = describe("gfx950").model_copy(update={"former_name": OLD.name})


def test_a_renamed_device_is_served_its_old_result_until_it_has_a_new_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "open_device", lambda *_: SimpleNamespace(info=NEW))
    monkeypatch.setattr(loading, "load", lambda result, *_: result)
    with serving(tmp_path / "hiptune.db") as server, Client(str(server.http.base_url)) as client:
        server.join(WorkerInfo(id="old", device=OLD))
        old = store(server.database, answer(GEMM, 0, OLD))
        assert client.kernel(GEMM, ordinal=0).id == old.id  # the service has yet to meet the new name

        server.join(WorkerInfo(id="new", device=NEW))
        assert {client.best(GEMM, device=name).id for name in (None, "gfx950", NEW.key, OLD.key)} == {old.id}

        new = store(server.database, answer(GEMM, 1, NEW))
        assert [client.best(GEMM, device=name).id for name in (None, NEW.key, OLD.key)] == [new.id, new.id, old.id]
