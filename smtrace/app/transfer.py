"""Reassemble uploads, which arrive in chunks small enough for Jupyter's websocket."""

from base64 import b64decode
from io import BytesIO

from smtrace.app.sources import Uploads

MAX_UPLOAD_BYTES = 1_000_000_000


class UploadBuffer:
    def __init__(self) -> None:
        self._received = BytesIO()

    def append_chunk(self, offset: int, encoded: str) -> None:
        self._received.seek(offset)
        self._received.truncate()
        self._received.write(b64decode(encoded))

    def pop_uploads(self, names: list[str], sizes: list[int]) -> Uploads:
        """Split the chunks into files."""
        received, self._received = self._received, BytesIO()
        if sum(sizes) > MAX_UPLOAD_BYTES:
            raise ValueError(
                f"the files hold {sum(sizes) / 1e9:.2f} GB, and the limit is {MAX_UPLOAD_BYTES / 1e9:g} GB; "
                "zip them, or use the command line"
            )
        if received.tell() != sum(sizes):
            raise ValueError("the browser could not read the files; choose them again")
        received.seek(0)
        return Uploads(tuple(names), tuple(map(received.read, sizes)))
