"""What a job's two ends agree on. The driver reads this before it can trust any other import."""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ORDER, WORKFLOW, MIRROR = "order.json", "workflow.pickle", "files"
"""In the job's upload. Under `MIRROR`, the caller's files have the paths that they have at home."""
READY, FAILED = "The job has what it needs.", "The job failed with "
"""These begin lines of the job's log."""
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Order:
    out: str
    resume: bool
    options: dict[str, Any]
    config: dict[str, Any]
    """The settings as the caller would have saved them."""
    marker: str
    """A file that the caller has left in `out`."""
    working_folder: str
    import_path: list[str]
    sent: list[str]
    """The caller's paths that are to mean the copies in the upload."""
    in_place: dict[str, str]
    """Data that was too large to send, with its fingerprints."""
    python: str = PYTHON

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def read(cls, upload: Path) -> "Order":
        return cls(**json.loads((upload / ORDER).read_bytes()))


def mirrored(path: str | Path) -> Path:
    """Where one of the caller's absolute paths lies in the upload."""
    return Path(MIRROR, *Path(path).parts[1:])
