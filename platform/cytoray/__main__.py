from cytoray.cli.app import run

run()
