from booter.cli import main

main()
