"""One interface to each kind of object store: the flag for a node, and direct access to objects."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
from azure.storage.blob import ContainerClient
from botocore.exceptions import ClientError

from harness.stores import Azurite, MinIO, SeaweedFS, s3_at


class Bucket(ABC):
    url: str
    env: dict[str, str] = {}

    @abstractmethod
    def sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @property
    def flag(self) -> str:
        return f"--object-store={self.url}"

    def size(self) -> int:
        return sum(self.sizes().values())

    def fragments(self, least: int = 50_000) -> list[str]:
        return sorted(
            k for k, size in self.sizes().items() if k.endswith("fragment") and size >= least
        )

    def contents(self, prefix: str = "") -> Iterator[bytes]:
        """Each whole object's bytes. Objects may come and go meanwhile."""
        for key in self.sizes():
            # A name with # in it is that of a file that is still being written.
            if key.startswith(prefix) and "#" not in key:
                with suppress(FileNotFoundError, ClientError):
                    yield self.read(key)

    def catalogue_has(self, name: str) -> bool:
        """Whether a restore would know of this log, whose own objects may get here first."""
        return any(name.encode() in content for content in self.contents("logs/0000000000/"))


class Directory(Bucket):
    def __init__(self, path: Path) -> None:
        self.path, self.url = path, f"file://{path}"

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for parent, _, names in os.walk(self.path):
            for path in (os.path.join(parent, name) for name in names):
                try:
                    sizes[os.path.relpath(path, self.path)] = os.stat(path).st_size
                except FileNotFoundError:
                    continue
        return sizes

    def read(self, key: str) -> bytes:
        return (self.path / key).read_bytes()

    def write(self, key: str, data: bytes) -> None:
        (self.path / key).write_bytes(data)

    def delete(self, key: str) -> None:
        (self.path / key).unlink()

    @contextmanager
    def unclaimed(self) -> Iterator[None]:
        """Hides the cluster's claim for a while, so that nothing is uploaded."""
        hidden = (self.path / "claims").rename(self.path / "elsewhere")
        yield
        hidden.rename(self.path / "claims")


class S3(Bucket):
    def __init__(self, server: MinIO | SeaweedFS, prefix: str) -> None:
        self.url, self.prefix, self.env = (
            f"s3://bucket/{prefix}",
            f"{prefix}/",
            s3_at(server.address),
        )
        self.bucket = boto3.resource("s3", endpoint_url=self.env["AWS_ENDPOINT"]).Bucket("bucket")

    def sizes(self) -> dict[str, int]:
        return {
            o.key.removeprefix(self.prefix): o.size
            for o in self.bucket.objects.filter(Prefix=self.prefix)
        }

    def read(self, key: str) -> bytes:
        return bytes(self.bucket.Object(self.prefix + key).get()["Body"].read())

    def write(self, key: str, data: bytes) -> None:
        self.bucket.Object(self.prefix + key).put(Body=data)

    def delete(self, key: str) -> None:
        self.bucket.Object(self.prefix + key).delete()


class Azure(Bucket):
    # Azurite's published account, the same in every installation.
    KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

    def __init__(self, azurite: Azurite, name: str) -> None:
        self.url, self.env = f"az://{name}", azurite.env
        credential = {"account_name": "devstoreaccount1", "account_key": self.KEY}
        self.container = ContainerClient(
            f"http://{azurite.address}/devstoreaccount1", name, credential
        )
        self.container.create_container()

    def sizes(self) -> dict[str, int]:
        return {blob.name: blob.size for blob in self.container.list_blobs()}

    def read(self, key: str) -> bytes:
        return self.container.download_blob(key).readall()

    def write(self, key: str, data: bytes) -> None:
        self.container.upload_blob(key, data, overwrite=True)

    def delete(self, key: str) -> None:
        self.container.delete_blob(key)
