import pytest
import torch
from hypothesis import settings

from toys import corner_images, train_tiny, write_folders

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

torch.set_num_threads(1)  # the models are tiny, and threads only slow them


@pytest.fixture(scope="session")
def data():
    return corner_images(200)


@pytest.fixture(scope="session")
def model(data):
    return train_tiny(data, epochs=12)


@pytest.fixture(scope="session")
def pixel_model(data):
    return train_tiny(data, method="expac-pixels", epochs=12)


@pytest.fixture(scope="session")
def photos(data, tmp_path_factory):
    """`data` as class folders."""
    return write_folders(tmp_path_factory.mktemp("photos"), *data)


@pytest.fixture(scope="session")
def model_folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save(folder)
    return folder
