from gearshift_adapters.cli import main

main()
