from types import SimpleNamespace

import pytest

from headrace.actors.peer import Lost
from headrace.envs import HeadraceError
from headrace.workflows import losses


@pytest.mark.parametrize(
    ("apart", "saving", "ends"), [(60, True, True), (700, False, True), (700, True, False)]
)
def test_losses_end_a_run_if_they_are_close_or_nothing_is_saved_between(
    monkeypatch, apart, saving, ends
):
    clock, record = [0.0], losses.Losses(allowed=3)
    monkeypatch.setattr(losses, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def lose(role):
        clock[0] += apart
        if saving:
            record.note_checkpoint()
        record.add(Lost(role, "it fell over."))

    for role in ["store", *["actor 0"] * 3]:
        lose(role)
    if ends:
        with pytest.raises(HeadraceError, match=r"actor 0 4 time.*it fell over"):
            lose("actor 0")
    else:
        lose("actor 0")
        assert record.summary()["restarts"] == 5
