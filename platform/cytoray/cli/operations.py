"""The commands that look after a set-up. Each imports its workflow only when it runs, so that `--help` is quick."""

from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    for command in (ui, head):
        app.command()(command)


def ui(port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 5000) -> None:
    """Serve MLflow's pages on this machine."""
    from cytoray.tracking import server

    if server.is_served():
        print(f"MLflow is at {server.shown_uri()}")
        return
    print(f"MLflow is starting at http://127.0.0.1:{port}. Ctrl-C stops it.", flush=True)
    raise typer.Exit(server.serve_ui(port))


def head(
    stop: Annotated[bool, typer.Option("--stop", help="Stop the head that this command started.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="For jobs and the dashboard.")] = 8265,
) -> None:
    """Start a Ray head on this machine, for `ray job submit`."""
    from cytoray.cluster.head import start_head, stop_head

    if stop:
        print("The head has stopped." if stop_head() else "No head is running.")
    else:
        address = start_head(port)
        print(f"The head is at {address}, and runs jobs in this folder. Stop it with: cytoray head --stop")
