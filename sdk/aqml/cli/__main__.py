from aqml.cli import main

main()
