from cyclebed.cli import main

main()
