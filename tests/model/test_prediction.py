import pickle

from nextlook import Prediction
from nextlook.core.scene import Georeference
from nextlook.scenes.images import open_scene


def test_a_prediction_is_its_traces_answer_and_survives_json_and_pickle(model, data):
    scene = open_scene(data[0][0])
    scene.georeference = Georeference(((2.0, 0.0, 100.0), (0.0, -2.0, 500.0)), 32633)
    trace, prediction = model.look(scene, seed=3), model.predict(scene, seed=3)
    for copy in (
        pickle.loads(pickle.dumps(prediction)),
        Prediction.model_validate_json(prediction.model_dump_json()),
    ):
        assert copy == prediction
        for name in ("label", "probability", "boxes", "evidence", "cost", "seed", "geojson"):
            assert getattr(copy, name) == getattr(trace, name)
    assert len(pickle.dumps(prediction)) < 2_000


def test_an_unreadable_scene_is_an_answer_with_an_error(model, tmp_path):
    (path := tmp_path / "a.png").write_text("no image")
    assert model.predict(path).as_printed() == {
        "path": str(path),
        "error": "The file is not an image in a known format.",
    }
