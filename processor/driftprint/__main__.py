from driftprint.cli.main import main

main()
