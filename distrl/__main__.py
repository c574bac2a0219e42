from distrl.cli.main import main

main()
