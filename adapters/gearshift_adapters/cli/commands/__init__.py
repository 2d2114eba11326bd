"""One module for each command, holding a function of the same name and listed in `app.COMMANDS`.

Every module is imported to build `--help`, so each imports `gearshift` and anything else heavy inside its functions.
"""
