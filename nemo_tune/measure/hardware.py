"""The GPUs that a job's nodes report: a line for each kind on each node."""

from typing import Any

_MAX_KINDS = 20


class Hardware:
    def __init__(self) -> None:
        self._kinds: list[tuple[dict[str, Any], list[str]]] = []  # each with its nodes

    def add(self, told: dict[str, Any]) -> dict[str, Any]:
        """Returns the job's commonest GPU so far and, if it has several, each under `mixed`."""
        kind = {key: value for key, value in told.items() if key != "node"}
        nodes = next((nodes for known, nodes in self._kinds if known == kind), [])
        if not nodes and len(self._kinds) < _MAX_KINDS:
            self._kinds.append((kind, nodes))
        nodes.append(str(told.get("node", "")))
        commonest, _ = max(self._kinds, key=lambda each: len(each[1]))
        if len(self._kinds) == 1:
            return commonest
        return commonest | {"mixed": [known | {"nodes": nodes} for known, nodes in self._kinds]}
