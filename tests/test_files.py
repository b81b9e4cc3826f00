import errno
import fcntl
import os
from pathlib import Path

import pytest

from nextlook import UsageError
from nextlook.files import atomic_write, claimed


def test_a_file_that_is_named_like_a_partial_one_is_left_alone(tmp_path):
    (theirs := tmp_path / ".why.png.partial").write_text("mine")
    atomic_write(tmp_path / "why.png", b"ours")
    assert (theirs.read_text(), len(list(tmp_path.iterdir()))) == ("mine", 2)


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_without_flock_a_folder_is_still_claimed_and_the_lock_is_named(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with claimed(tmp_path):
        with pytest.raises(UsageError, match="killed, delete") as caught, claimed(tmp_path):
            pass
        assert Path(str(caught.value).rpartition("delete ")[2][:-1]).exists()
    with claimed(tmp_path):
        pass
