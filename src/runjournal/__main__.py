from runjournal.cli import main

main()
