import shutil

import pytest

from desks import add_saved_model, studio_on, write_squares


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("studio") / "squares")


@pytest.fixture(scope="session")
def first_round(squares):
    with studio_on(squares, squares.with_name("project")) as api:
        add_saved_model(api.desk)
    return squares.with_name("project")


@pytest.fixture
def fresh(squares, tmp_path):
    with studio_on(squares, tmp_path / "project") as api:
        yield api


@pytest.fixture
def searched(squares, first_round, tmp_path):
    with studio_on(squares, shutil.copytree(first_round, tmp_path / "project")) as api:
        yield api
