"""Uploaded files, held in memory."""

from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath


def sanitize_file_name(uploaded: str) -> str:
    """Return the last part of an uploaded name, so that it can only mean a file inside a given directory."""
    name = PureWindowsPath(uploaded).name  # handles both kinds of slash, and drive letters
    if not name.strip(". ") or "\0" in name:
        raise ValueError(f"{uploaded!r} is not a file name; rename the file")
    return name


@dataclass(frozen=True)
class Uploads:
    """Two uploads are equal if their files have the same names and contents."""

    names: tuple[str, ...] = ()
    contents: tuple[bytes, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return bool(self.names)

    def write_files(self, directory: Path) -> list[Path]:
        directory.mkdir(parents=True, exist_ok=True)
        paths = [directory / sanitize_file_name(name) for name in self.names]
        for path, content in zip(paths, self.contents, strict=True):
            try:
                with path.open("xb") as file:
                    file.write(content)
            except FileExistsError:
                raise ValueError(
                    f"several files are named {path.name!r}; rename the files, or zip their directories"
                ) from None
            except OSError as error:
                raise ValueError(f"{path.name}: {error.strerror}; rename the file") from error
        return paths
