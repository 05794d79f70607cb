from tests.environments.bridge_python import bridge_python  # noqa: F401
