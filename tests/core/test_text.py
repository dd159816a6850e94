import pytest

from scoutrl.core import StorageError
from scoutrl.core.text import read_text


@pytest.mark.parametrize("guess", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["", "1\xa0234;−1\r\nx\ry\n", "a ~{ b +AGE-", "温\n\x1b[0m\0"])
def test_unicode_is_never_taken_for_a_code_page(tmp_path, text, encoding, guess):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", guess=guess) == text.replace("\r\n", "\n").replace("\r", "\n")


def test_a_code_page_is_read_only_on_request(tmp_path):
    (tmp_path / "file").write_bytes("Gerät: 3 €\n".encode("cp1252"))
    assert read_text(tmp_path / "file", guess=True) == "Gerät: 3 €\n"
    with pytest.raises(StorageError, match="Save the file as UTF-8"):
        read_text(tmp_path / "file")
