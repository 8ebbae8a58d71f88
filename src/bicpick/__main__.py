from bicpick.cli import main

main()
