"""A short name for plain data. Stored studies and cache folders hold these, so it never changes."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
