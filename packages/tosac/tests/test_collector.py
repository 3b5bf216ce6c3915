import gc
import weakref

import pytest

from tosac import collector


class Model:
    pass


@pytest.mark.parametrize(("seconds", "is_freed"), [(0, True), (float("inf"), False)])
def test_compiling_in_a_loop_frees_earlier_graphs_now_and_then(monkeypatch, seconds, is_freed):
    monkeypatch.setattr(collector, "SECONDS_BETWEEN_PASSES", seconds)
    with collector.old_objects_ignored():
        model = Model()
        model.graph, alive = model, weakref.ref(model)
        gc.collect()  # it is old by now, as a long compile leaves it
    del model
    with collector.old_objects_ignored():
        gc.collect()
        assert (alive() is None) == is_freed
    assert not gc.get_freeze_count()
