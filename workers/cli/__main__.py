from bramka.workers.cli import main

main()
