from laneproof.cli.main import main

main()
