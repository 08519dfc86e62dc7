import sys
import urllib.request
from contextlib import suppress

import pytest

from nersys.config.loading import dump, override
from nersys.errors import NersysError, redact
from nersys.ner.config import Config
from nersys.storage import Folder
from tests.processes import free_port, started, wait_for


@pytest.fixture(scope="module")
def gcs(tmp_path_factory):
    """A bucket on an emulator, through pyarrow's own GCS client."""
    port = free_port()

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/storage/v1/b/bucket")

    flags = ["--host", "127.0.0.1", "--port", port, "--in-memory", "--default-bucket", "bucket"]
    with started(
        [sys.executable, "-m", "gcp_storage_emulator", "start", *flags], tmp_path_factory.mktemp("gs") / "log"
    ):
        wait_for(answers)
        options = f"scheme=http&endpoint_override=127.0.0.1:{port}&retry_limit_seconds=5"
        yield Folder.at(f"gs://anonymous@bucket/run?{options}")


@pytest.mark.parametrize("where", ["disk", "gcs"])
def test_folders_are_listed_copied_and_deleted(request, tmp_path, where):
    folder = request.getfixturevalue("gcs") if where == "gcs" else Folder.at(tmp_path)
    for name in ("step-1/state", "step-10/deep/state", "note"):
        folder.write(name, name.encode())
    assert (folder.names(), (folder / "step-10").names()) == (["note", "step-1", "step-10"], ["deep"])
    assert folder.has("step-1")
    with folder.local() as local:
        assert (local / "step-10/deep/state").read_text() == "step-10/deep/state"
    for name in ("step-1", "note", "never there"):
        folder.delete(name)
    assert (folder.names(), (folder / "step-1").names()) == (["step-10"], [])
    assert str(folder) == ("gs://bucket/run" if where == "gcs" else str(tmp_path))


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("s3://AKIA:se%2Fcret@bucket/a?region=x", "s3://bucket/a?region=x"),
        ("s3://AKIA:se/cr+et@bucket/a", "s3://bucket/a"),
        ("abfs://:secret@account.blob.core.windows.net/c", "abfs://account.blob.core.windows.net/c"),
        ("abfs://c@account/a?sig=secret&sv=1", "abfs://c@account/a?sv=1"),
        *((uri, uri) for uri in ("s3://b/a@2?endpoint_override=h:9", "hdfs://h:80/a@b", "gs://anonymous@b", "/a:b@c")),
    ],
)
def test_credentials_are_neither_stored_nor_printed(uri, shown):
    assert redact(uri) == shown
    assert str(NersysError(f"Cannot read {uri} now.")) == f"Cannot read {shown} now."
    assert f"train: {shown}\n" in dump(override(Config(), {"data.train": uri}))


def test_a_uri_that_cannot_be_parsed_keeps_its_secret():
    with pytest.raises(NersysError, match="s3://bucket/a") as raised:
        Folder.at("s3://AKIA:se/cret@bucket/a?region=us-east-1")
    assert "cret" not in str(raised.value)
