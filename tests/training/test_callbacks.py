import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from toys import train_tiny


def test_callbacks_get_each_row_and_can_end_the_run(data, tmp_path):
    rows = []
    train_tiny(
        data,
        method="gain",
        epochs=9,
        callbacks=[rows.append, lambda row: row["epoch"] >= 3],
        tensorboard=tmp_path,
    )
    assert [row["epoch"] for row in rows] == [1, 2, 3]
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("validation_accuracy/glimpse_3")
    assert [(each.step, each.value) for each in logged] == [
        (row["batches"], pytest.approx(row["validation_accuracy"][2])) for row in rows
    ]
