import pytest

from nemo_tune.errors import InputError
from nemo_tune.spec import read

WORKLOAD = "workload: {recipe: llama3_8b}\n"


@pytest.fixture
def study(tmp_path):
    """Reads a study file of this text. If the text names no workload, its last line does."""

    def study(text, *changes):
        text += "\n" + WORKLOAD * ("workload" not in text)
        (file := tmp_path / "study.yaml").write_text(text, encoding="utf-8")
        return read(file, changes)

    return study


@pytest.fixture
def refusal(study, tmp_path):
    """The message with which a study is refused, without its folder."""

    def refusal(text, *changes):
        with pytest.raises(InputError) as raised:
            study(text, *changes)
        return str(raised.value).replace(f"{tmp_path}/", "")

    return refusal
