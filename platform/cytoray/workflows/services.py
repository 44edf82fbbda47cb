"""A Ray head and an MLflow server on this machine, started and stopped together."""

from cytoray.cluster.background import Background
from cytoray.cluster.head import start_head, stop_head

_MLFLOW = Background("mlflow", "The MLflow server", ready="Application startup complete")


def start_services(port: int, mlflow_port: int | None) -> tuple[str, str | None]:
    """Starts both or neither, and returns their addresses. MLflow is left out if it has no port."""
    if mlflow_port is None:
        return start_head(port), None
    from cytoray.tracking import server  # Stopping need not wait for MLflow's imports.

    if server.is_served():
        return start_head(port), server.shown_uri()
    head = start_head(port)
    try:
        _MLFLOW.check_free(mlflow_port, "--mlflow-port")
        # It serves the database that jobs write to, so the registry is the same with it and without.
        _MLFLOW.start(*server.server_command(mlflow_port))
    except BaseException:
        stop_head()
        raise
    return head, f"http://127.0.0.1:{mlflow_port}"


def stop_services() -> list[str]:
    """The names of those that were running."""
    return ["The head"] * stop_head() + [_MLFLOW.title] * _MLFLOW.stop()
