from greyscape.cli import main

main()
