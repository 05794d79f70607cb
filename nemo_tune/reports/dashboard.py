"""optuna-dashboard on a copy of the study, so that it can neither change nor lock the real one."""

import json
import math
import socketserver
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import optuna_dashboard
from optuna.trial import FrozenTrial

from nemo_tune.errors import InputError, StudyError, Unavailable
from nemo_tune.reports.importance import importance_of
from nemo_tune.reports.snapshot import Snapshot
from nemo_tune.spec import Spec
from nemo_tune.storage import Store, StoredStudy, read_study
from nemo_tune.storage.database import connect, reaching, sqlite_file

HOST = "127.0.0.1"
_OWN_NAMES = (HOST, "localhost", "[::1]")
_REFRESH_S = 2


def serve(spec: Spec, port: int) -> None:
    """Serves until Ctrl-C. Port 0 takes any free one."""
    view = _View(spec)
    try:
        server = make_server(HOST, port, view, _Server, _QuietHandler)
    except (OSError, OverflowError) as error:
        problem = error.strerror if isinstance(error, OSError) else "it is not from 0 to 65535"
        raise InputError(f"Port {port} cannot be used: {problem}. Give another --port.") from None
    with server:
        port = server.server_port
        print(f"The dashboard is at http://{HOST}:{port}/dashboard/studies/0")
        print(f"From another machine: ssh -L {port}:{HOST}:{port} to this one.", end=" ")
        print("Ctrl-C ends it.", flush=True)
        server.serve_forever()


class _View:
    """The WSGI application. It reads the database only when a browser asks, and briefly."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._lock = spec, threading.Lock()
        self._app = _app_of(read_study(spec), [])  # which says so if the study has not run
        self._shown: StoredStudy | None = None
        self._read_at = -math.inf

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        # A site whose own name leads to this address would otherwise be able to read the study.
        host = request.get("HTTP_HOST", HOST)
        if not any(host == name or host.startswith(f"{name}:") for name in _OWN_NAMES):
            return _refuse(respond, "403 Forbidden", f"Open the dashboard at {HOST}.")
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _refuse(respond, "405 Method Not Allowed", "This view is read-only.")
        with self._lock:
            if time.monotonic() - self._read_at > _REFRESH_S:
                with suppress(Unavailable, InputError, StudyError):  # the last copy still serves
                    self._refresh()
                self._read_at = time.monotonic()
        return self._app(request, respond)

    def _refresh(self) -> None:
        if (file := sqlite_file(self._spec)) and not file.exists():
            return  # connecting would create it
        database = connect(self._spec)
        try:
            store = Store.find(self._spec, database)
            if store and store.study != self._shown:
                with reaching(self._spec):
                    study_id = database.get_study_id_from_name(self._spec.name)
                    trials = database.get_all_trials(study_id, deepcopy=False)
                self._app, self._shown = _app_of(store.study, trials), store.study
        finally:
            database.remove_session()
            database.engine.dispose()


def _app_of(study: StoredStudy, trials: list[FrozenTrial]) -> WSGIApplication:
    snapshot = Snapshot(study, trials)
    dashboard: WSGIApplication = optuna_dashboard.wsgi(snapshot.storage, artifact_store=snapshot)

    def app(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        """Optuna's own importances look only at the few trials that are complete."""
        if request["PATH_INFO"] == "/api/studies/0/param_importances":
            return _answer(respond, "200 OK", {"param_importances": _importances(study)})
        if request["PATH_INFO"].endswith("/param_importances"):
            return _refuse(respond, "404 Not Found", "Importances need the plotly.js backend.")
        return dashboard(request, respond)

    return app


def _importances(study: StoredStudy) -> list[list[dict[str, Any]]]:
    return [
        [
            {"name": knob, "importance": share, "distribution": "CategoricalDistribution"}
            for knob, share in importance_of(study, index).shares.items()
        ]
        for index in range(len(study.state.metrics))
    ]


def _refuse(respond: StartResponse, status: str, reason: str) -> list[bytes]:
    return _answer(respond, status, {"reason": reason})


def _answer(respond: StartResponse, status: str, data: dict[str, Any]) -> list[bytes]:
    respond(status, [("Content-Type", "application/json")])
    return [json.dumps(data).encode()]


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """A browser asks every few seconds, which is no news."""
