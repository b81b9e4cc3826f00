from nextlook.cli.main import main

main()
