from nlpaudit.cli.main import main

main()
