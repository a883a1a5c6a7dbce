"""Typed records as a zip of JSON and arrays: the container of model files and uploads. No pickle."""

import io
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from aqml.errors import AqmlError

_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 64 << 20
_CONTAINER_ERRORS = (zipfile.BadZipFile, zlib.error, msgspec.MsgspecError, EOFError, LookupError, OSError)
_VALUE_ERRORS = (ValueError, TypeError, AttributeError, OverflowError, RuntimeError)


class _Manifest(msgspec.Struct):
    format: str
    version: int
    content: msgspec.Raw


@dataclass(frozen=True)
class Format[Record]:
    name: str
    version: int
    record: Any  # the type, or a union of tagged types
    max_bytes: int
    error: type[AqmlError]
    compression: int = zipfile.ZIP_DEFLATED
    # upgrades[n] converts the JSON content of version n to that of version n + 1, in place.
    upgrades: Mapping[int, Callable[[dict[str, Any]], None]] = field(default_factory=dict)

    def pack(self, record: Record) -> bytes:
        arrays: dict[str, NDArray[Any]] = {}

        def register_array(array: object) -> str:
            if not isinstance(array, np.ndarray):
                raise TypeError(f"cannot store a {type(array).__name__}")
            name = f"arrays/{len(arrays)}.npy"
            arrays[name] = array
            return name

        content = msgspec.Raw(msgspec.json.encode(record, enc_hook=register_array))
        manifest = msgspec.json.encode(_Manifest(self.name, self.version, content))
        self._check_size(len(manifest), sum(array.nbytes for array in arrays.values()), f"The {self.name}")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", self.compression) as archive:
            with archive.open(_MANIFEST, "w") as entry:
                entry.write(manifest)
            for name, array in arrays.items():
                with archive.open(name, "w") as entry:
                    np.lib.format.write_array(entry, array, version=(1, 0), allow_pickle=False)
        return buffer.getvalue()

    def unpack(self, source: bytes | Path, label: str) -> Record:
        """Read a record; `label` names the source in errors."""
        try:
            with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
                sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
                self._check_size(sizes.pop(_MANIFEST), sum(sizes.values()), label)
                manifest = msgspec.json.decode(archive.read(_MANIFEST), type=_Manifest)
                self._check_header(manifest, label)
                return msgspec.json.decode(
                    self._upgrade_content(manifest),
                    type=self.record,
                    # Popping lets an entry be read once, so that references cannot multiply it.
                    dec_hook=lambda array_type, name: _read_array(archive, name, sizes.pop(name), array_type),
                )
        except AqmlError:
            raise
        except (*_CONTAINER_ERRORS, *_VALUE_ERRORS) as error:
            raise self.error(f"{label} is damaged, or is not an {self.name}: {error}") from error

    def _upgrade_content(self, manifest: _Manifest) -> bytes | msgspec.Raw:
        upgrades = [
            self.upgrades[version] for version in sorted(self.upgrades) if version >= manifest.version
        ]
        if not upgrades:
            return manifest.content
        content = msgspec.json.decode(manifest.content, type=dict[str, Any])
        for upgrade in upgrades:
            upgrade(content)
        return msgspec.json.encode(content)

    def _check_size(self, manifest_bytes: int, array_bytes: int, label: str) -> None:
        for size, limit, part in (
            (manifest_bytes, _MAX_MANIFEST_BYTES, "text"),
            (array_bytes, self.max_bytes, "numbers"),
        ):
            if size > limit:
                raise self.error(f"{label} holds {size >> 20} MiB of {part}; the limit is {limit >> 20} MiB.")

    def _check_header(self, manifest: _Manifest, label: str) -> None:
        if manifest.format != self.name or manifest.version < 1:
            raise self.error(f"{label} is not an {self.name}.")
        if manifest.version > self.version:
            raise self.error(
                f"{label} has format version {manifest.version}, which is newer than the version "
                f"{self.version} that this aqml reads. Upgrade aqml."
            )


def _read_array(archive: zipfile.ZipFile, name: str, size: int, array_type: Any) -> NDArray[Any]:
    with archive.open(name) as entry:
        np.lib.format.read_magic(entry)
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        # NumPy allocates whatever the header claims before it reads.
        if entry.tell() + math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{name} does not have the size that it declares")
        [expected_dtype] = get_args(get_args(array_type)[-1])
        if expected_dtype not in (Any, dtype.type):
            raise ValueError(f"{name} holds {dtype} values")
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)
