from cytoray.cli.app import main

main()
