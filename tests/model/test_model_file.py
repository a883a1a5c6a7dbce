import io
import json
import os
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aqml
from aqml.formats.model import MODEL_FORMAT
from tests import support


@pytest.fixture(scope="module")
def model_bytes(wine_model):
    return MODEL_FORMAT.pack(wine_model.record)


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    def load_bytes(data):
        path = tmp_path_factory.getbasetemp() / "m.aqml"
        path.write_bytes(data)
        return aqml.load(path)

    return load_bytes


def read_zip_entries(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def create_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def test_file_contains_only_json_and_numeric_arrays(model_bytes):
    files = read_zip_entries(model_bytes)
    assert json.loads(files.pop("manifest.json"))["version"] == 2
    assert all(np.load(io.BytesIO(data), allow_pickle=False).dtype.kind in "fiu" for data in files.values())


def test_newer_format_version_is_rejected(model_bytes, load_bytes):
    files = read_zip_entries(model_bytes)
    files["manifest.json"] = json.dumps(json.loads(files["manifest.json"]) | {"version": 3})
    with pytest.raises(aqml.ModelFileError, match=r"version 3, which is newer.*Upgrade"):
        load_bytes(create_zip(files))


@given(st.data())
def test_truncated_file_is_rejected(model_bytes, load_bytes, data):
    with pytest.raises(aqml.ModelFileError, match="damaged"):
        load_bytes(model_bytes[: data.draw(st.integers(0, len(model_bytes) - 1))])


@settings(max_examples=200)
@given(st.data())
def test_corrupted_byte_raises_or_preserves_predictions(model_bytes, load_bytes, data):
    corrupted_bytes = bytearray(model_bytes)
    corrupted_bytes[data.draw(st.integers(0, len(model_bytes) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        model = load_bytes(corrupted_bytes)
    except aqml.ModelFileError:
        return
    row = np.ones((1, 13))
    assert np.array_equal(model.predict_proba(row), load_bytes(model_bytes).predict_proba(row))


@settings(max_examples=300)
@given(
    st.randoms(use_true_random=False), st.sampled_from([None, -1, 10**12, 1e308, "arrays/1.npy", "x", [], {}])
)
def test_mutated_manifest_raises_aqml_error_or_loads(model_bytes, load_bytes, random, value):
    files = read_zip_entries(model_bytes)
    manifest = json.loads(files["manifest.json"])
    parent, key = manifest, "content"
    while (
        isinstance(parent[key], dict | list)
        and parent[key]
        and (parent is manifest or random.random() < 0.85)
    ):
        parent = parent[key]
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    parent[key] = value
    try:
        model = load_bytes(create_zip(files | {"manifest.json": json.dumps(manifest)}))
        assert len(model.predict(support.WINE)) == 178
    except aqml.AqmlError as error:
        assert str(error)


def test_uncompressed_size_above_the_limit_is_rejected(model_bytes, load_bytes):
    buffer = io.BytesIO(model_bytes)
    with (
        zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("big", "w") as oversized_entry,
    ):
        for _ in range(520):
            oversized_entry.write(bytes(1 << 20))
    with pytest.raises(aqml.ModelFileError, match="the limit is 512 MiB"):
        load_bytes(buffer.getvalue())


def test_array_header_larger_than_its_data_is_rejected(model_bytes, load_bytes):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<i8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(aqml.ModelFileError, match="size that it declares"):
        load_bytes(create_zip(read_zip_entries(model_bytes) | {"arrays/0.npy": header.getvalue()}))


def test_failed_save_preserves_the_existing_file(wine_model, tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.aqml").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(aqml.ModelFileError, match="No space left"):
        wine_model.save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("m.aqml", "old")]
